#include "files/npy.h"

#include <ctype.h>
#include <endian.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The magic and the version come before the length of the text. */
enum { MAGIC_SIZE = 6, LENGTH_AT = 8, MAX_TEXT = 65535, ALIGNMENT = 64 };

/* The text is a Python dictionary, such as
 * {'descr': '<f4', 'fortran_order': False, 'shape': (3, 4), } */
struct fields {
    char descr[32];
    bool fortran_order;
    struct shape shape;
};

static bool take(const char **text, const char *token) {
    while (isspace((unsigned char)**text))
        ++*text;
    bool found = strncmp(*text, token, strlen(token)) == 0;
    *text += found ? strlen(token) : 0;
    return found;
}

static bool take_string(const char **text, char *string, size_t size) {
    if (!take(text, "'") && !take(text, "\""))
        return false;
    const char *end = strchr(*text, (*text)[-1]);
    if (!end || (size_t)(end - *text) >= size)
        return false;
    snprintf(string, size, "%.*s", (int)(end - *text), *text);
    *text = end + 1;
    return true;
}

/* These two return what is wrong, or NULL. */
static const char *take_shape(const char **text, struct shape *shape) {
    const char *malformed = "the header's shape is not a tuple of lengths";
    if (!take(text, "("))
        return malformed;
    for (bool more = true; !take(text, ")"); more = take(text, ",")) {
        if (!more || !isdigit((unsigned char)**text))
            return malformed;
        if (shape->ndim == MAX_AXES)
            return "the array has more than 32 axes";
        char *end;
        shape->length[shape->ndim++] = strtoll(*text, &end, 10); /* too large: INT64_MAX */
        *text = end + (*end == 'L');                             /* Python 2's long integers */
    }
    return NULL;
}

static const char *take_fields(const char *text, struct fields *fields) {
    enum { DESCR = 1, ORDER = 2, SHAPE = 4 };
    const char *malformed = "the header is not a dictionary of descr, fortran_order and shape";
    int seen = 0;
    if (!take(&text, "{"))
        return malformed;
    for (bool more = true; !take(&text, "}"); more = take(&text, ",")) {
        char name[16];
        if (!more || !take_string(&text, name, sizeof name) || !take(&text, ":"))
            return malformed;
        int key = (strcmp(name, "descr") == 0 ? DESCR : 0) |
                  (strcmp(name, "fortran_order") == 0 ? ORDER : 0) |
                  (strcmp(name, "shape") == 0 ? SHAPE : 0);
        if (key == 0 || (seen & key))
            return malformed;
        seen |= key;
        if (key == DESCR && take(&text, "["))
            return "it holds a structured array, not plain numbers";
        if (key == DESCR && !take_string(&text, fields->descr, sizeof fields->descr))
            return malformed;
        if (key == ORDER && take(&text, "True"))
            fields->fortran_order = true;
        else if (key == ORDER && !take(&text, "False"))
            return malformed;
        const char *fault = key == SHAPE ? take_shape(&text, &fields->shape) : NULL;
        if (fault)
            return fault;
    }
    take(&text, "");
    return seen == (DESCR | ORDER | SHAPE) && *text == '\0' ? NULL : malformed;
}

static bool parse_type(const struct file *file, const char *descr, struct layout *layout,
                       struct failure *failure) {
    const char *code = descr + (*descr && strchr("<>=|", *descr));
    layout->swapped = *descr == (HOST_IS_BIG_ENDIAN ? '<' : '>');
    if (*code == 'O')
        return REFUSE(failure, "%s: it holds pickled Python objects, not numbers", file->name);
    if (strcmp(code, "V2") == 0)
        return REFUSE(failure,
                      "%s: it holds untyped 2-byte values, which is how NumPy saves bfloat16; "
                      "save bfloat16 as safetensors, or convert it to float32",
                      file->name);
    char name[8] = "";
    if (strcmp(code, "b1") == 0)
        code = "u1";
    if (strlen(code) == 2 && islower((unsigned char)code[0]) && isdigit((unsigned char)code[1]))
        snprintf(name, sizeof name, "%c%d", code[0], 8 * (code[1] - '0'));
    return type_from_name(name, &layout->type) ||
           REFUSE(failure, "%s: its type '%s' is not an integer or a float of 16, 32 or 64 bits",
                  file->name, descr);
}

/* Leaves the text in `text`, and the place of the data in *offset. */
static bool read_text(const struct file *file, char *text, int64_t *offset,
                      struct failure *failure) {
    unsigned char start[LENGTH_AT + 4] = {0};
    if (!file_read(file, start, LENGTH_AT, 0, failure))
        return false;
    int version = start[MAGIC_SIZE];
    if (version < 1 || version > 3)
        return REFUSE(failure, "%s: .npy version %d is unknown", file->name, version);
    size_t width = version == 1 ? 2 : 4, length = 0;
    if (!file_read(file, start + LENGTH_AT, width, LENGTH_AT, failure))
        return false;
    for (size_t i = 0; i < width; i++)
        length |= (size_t)start[LENGTH_AT + i] << 8 * i;
    if (length > MAX_TEXT)
        return REFUSE(failure, "%s: a header of %zu bytes is too large", file->name, length);
    text[length] = '\0';
    *offset = (int64_t)(LENGTH_AT + width + length);
    return file_read(file, text, length, LENGTH_AT + width, failure);
}

bool npy_read_header(const struct file *file, struct layout *layout, struct failure *failure) {
    char text[MAX_TEXT + 1];
    struct fields fields = {0};
    if (!read_text(file, text, &layout->offset, failure))
        return false;
    const char *fault = take_fields(text, &fields);
    if (fault)
        return REFUSE(failure, "%s: %s", file->name, fault);
    if (!parse_type(file, fields.descr, layout, failure))
        return false;
    layout->shape = fields.shape;
    if (!layout_pack(layout, fields.fortran_order))
        return REFUSE(failure, "%s: the shape %s is too large", file->name,
                      shape_format(&layout->shape).text);

    /* More data than the shape takes is often several arrays, saved one after another. */
    int64_t needed = layout_bytes(layout), held = file->size - layout->offset;
    return needed == held ||
           REFUSE(failure, "%s: the file is %s: %s %s takes %" PRId64 " bytes, and it has %" PRId64,
                  file->name, held < needed ? "cut short" : "longer than its header says",
                  type_name(layout->type), shape_format(&layout->shape).text, needed, held);
}

char *npy_make_header(struct layout *layout, int64_t *size) {
    enum { TEXT_AT = LENGTH_AT + 2, MOST = sizeof(struct shape_text) + 4 * (size_t)ALIGNMENT };
    char *header = malloc(MOST);
    if (!header)
        return NULL;
    int end = TEXT_AT + snprintf(header + TEXT_AT, MOST - TEXT_AT,
                                 "{'descr': '%c%c%zu', 'fortran_order': %s, 'shape': %s, }",
                                 HOST_IS_BIG_ENDIAN ? '>' : '<', type_name(layout->type)[0],
                                 type_size(layout->type),
                                 layout_is_column_major(layout) ? "True" : "False",
                                 shape_format(&layout->shape).text);
    *size = layout->offset = (end / ALIGNMENT + 1) * ALIGNMENT;
    memset(header + end, ' ', *size - end);
    header[*size - 1] = '\n';
    memcpy(header, NPY_MAGIC "\1", LENGTH_AT); /* version 1.0 */
    memcpy(header + LENGTH_AT, &(uint16_t){htole16(*size - TEXT_AT)}, 2);
    return header;
}

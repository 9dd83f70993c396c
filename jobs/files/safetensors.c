#include "files/safetensors.h"

#include <ctype.h>
#include <endian.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LENGTH_SIZE = 8, MAX_JSON = 100000000, ALIGNMENT = 64 };
static const char METADATA[] = "__metadata__";

struct extent {
    json_int_t begin, end;
};

static bool read_json(const struct file *file, json_t **header, int64_t *data_offset,
                      struct failure *failure) {
    uint64_t length;
    if (!file_read(file, &length, LENGTH_SIZE, 0, failure))
        return false;
    length = le64toh(length);
    if (length > MAX_JSON)
        return REFUSE(failure, "%s: a header of %" PRIu64 " bytes is too large", file->name,
                      length);
    *data_offset = LENGTH_SIZE + (int64_t)length;
    if (*data_offset > file->size)
        return REFUSE(failure, "%s: the file is cut short, in its header", file->name);

    char *text = malloc(length + 1);
    bool ok = text ? file_read(file, text, length, LENGTH_SIZE, failure)
                   : FAIL(failure, "%s: out of memory for the header", file->name);
    json_error_t error;
    if (ok)
        *header = json_loadb(text, length, JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL, &error);
    free(text);
    return ok && (json_is_object(*header) ||
                  REFUSE(failure, "%s: the header is not a valid JSON object: %s", file->name,
                         *header ? "it is an array" : error.text));
}

static bool get_extent(json_t *entry, struct extent *extent) {
    return json_unpack(entry, "{s[II!]}", "data_offsets", &extent->begin, &extent->end) == 0 &&
           extent->begin >= 0 && extent->begin <= extent->end;
}

static int compare_extents(const void *left, const void *right) {
    const struct extent *a = left, *b = right;
    if (a->begin != b->begin)
        return a->begin < b->begin ? -1 : 1;
    return (a->end > b->end) - (a->end < b->end);
}

static bool check_cover(const struct file *file, struct extent *extents, size_t count, int64_t held,
                        struct failure *failure) {
    qsort(extents, count, sizeof *extents, compare_extents);
    int64_t end = 0;
    for (size_t i = 0; i < count; end = extents[i++].end)
        if (extents[i].begin != end)
            return REFUSE(failure, "%s: the tensors' data_offsets %s", file->name,
                          extents[i].begin < end ? "overlap" : "leave a hole");
    return end == held ||
           REFUSE(failure,
                  "%s: the file is %s: its tensors take %" PRId64 " bytes, and it has %" PRId64,
                  file->name, held < end ? "cut short" : "longer than its header says", end, held);
}

static bool check_extents(const struct file *file, json_t *tensors, int64_t held,
                          struct failure *failure) {
    struct extent *extents = calloc(json_object_size(tensors) + 1, sizeof *extents);
    if (!extents)
        return FAIL(failure, "%s: out of memory for the header", file->name);
    size_t count = 0;
    bool ok = true;
    const char *name;
    json_t *entry;
    json_object_foreach(tensors, name, entry) {
        if (!get_extent(entry, &extents[count++]))
            ok = REFUSE(failure, "%s: tensor '%.100s' has bad data_offsets", file->name, name);
    }
    ok = ok && check_cover(file, extents, count, held, failure);
    free(extents);
    return ok;
}

static bool refuse_name(const struct file *file, json_t *tensors, const char *wanted,
                        struct failure *failure) {
    char names[300] = "nothing";
    size_t length = 0;
    const char *name;
    json_t *entry;
    json_object_foreach(tensors, name, entry) {
        if (length < sizeof names)
            length +=
                snprintf(names + length, sizeof names - length, "%s%s", length ? ", " : "", name);
    }
    const char *more = length < sizeof names ? "" : "...";
    if (wanted)
        return REFUSE(failure, "%s: no tensor is named '%s'; the file holds %s%s", file->name,
                      wanted, names, more);
    return REFUSE(failure, "%s: name one tensor, as in x.safetensors:NAME; the file holds %s%s",
                  file->name, names, more);
}

static bool get_shape(json_t *lengths, struct shape *shape) {
    if (!json_is_array(lengths) || json_array_size(lengths) > MAX_AXES)
        return false;
    shape->ndim = (int)json_array_size(lengths);
    for (int axis = 0; axis < shape->ndim; axis++) {
        json_t *length = json_array_get(lengths, axis);
        shape->length[axis] = json_integer_value(length);
        if (!json_is_integer(length) || shape->length[axis] < 0)
            return false;
    }
    return true;
}

static bool get_layout(const struct file *file, json_t *entry, int64_t data_offset,
                       struct layout *layout, struct failure *failure) {
    const char *type = json_string_value(json_object_get(entry, "dtype"));
    if (!type || !type_from_name(strcmp(type, "BOOL") == 0 ? "u8" : type, &layout->type))
        return REFUSE(failure,
                      "%s: its dtype '%.40s' is not an integer or a float of 16, 32 or 64 bits",
                      file->name, type ? type : "");
    if (!get_shape(json_object_get(entry, "shape"), &layout->shape))
        return REFUSE(failure, "%s: its shape is not a list of at most %d lengths", file->name,
                      MAX_AXES);
    if (!layout_pack(layout, false))
        return REFUSE(failure, "%s: the shape %s is too large", file->name,
                      shape_format(&layout->shape).text);
    struct extent extent = {0};
    get_extent(entry, &extent);
    layout->offset = data_offset + extent.begin;
    layout->swapped = HOST_IS_BIG_ENDIAN;
    return layout_bytes(layout) == extent.end - extent.begin ||
           REFUSE(failure, "%s: %s %s takes %" PRId64 " bytes, and its data_offsets give %lld",
                  file->name, type_name(layout->type), shape_format(&layout->shape).text,
                  layout_bytes(layout), extent.end - extent.begin);
}

static json_t *find_tensor(json_t *tensors, const char *name) {
    if (name)
        return json_object_get(tensors, name);
    return json_object_size(tensors) == 1 ? json_object_iter_value(json_object_iter(tensors))
                                          : NULL;
}

bool safetensors_read_header(const struct file *file, const char *name, struct layout *layout,
                             json_t **metadata, struct failure *failure) {
    json_t *header = NULL;
    int64_t data_offset = 0;
    bool ok = read_json(file, &header, &data_offset, failure);
    if (metadata)
        *metadata = json_incref(json_object_get(header, METADATA));
    json_object_del(header, METADATA);
    json_t *entry = find_tensor(header, name);
    ok = ok && check_extents(file, header, file->size - data_offset, failure) &&
         (entry ? get_layout(file, entry, data_offset, layout, failure)
                : refuse_name(file, header, name, failure));
    json_decref(header);
    return ok;
}

static json_t *describe(const struct layout *layout) {
    char type[8] = "";
    for (int i = 0; type_name(layout->type)[i]; i++)
        type[i] = (char)toupper(type_name(layout->type)[i]);
    json_t *shape = json_array();
    for (int axis = 0; axis < layout->shape.ndim; axis++)
        json_array_append_new(shape, json_integer(layout->shape.length[axis]));
    json_int_t begin = layout->offset;
    return json_pack("{ss so s[II]}", "dtype", type, "shape", shape, "data_offsets", begin,
                     begin + layout_bytes(layout));
}

char *safetensors_make_header(int count, const char *const *names, struct layout *const *layouts,
                              json_t *metadata, int64_t *size) {
    json_t *header = json_pack("{sO*}", METADATA, metadata);
    /* The format allows no padding, so the widest types go first to keep all aligned. */
    int64_t end = 0;
    bool ok = true;
    for (size_t width = 8; width > 0; width /= 2)
        for (int i = 0; i < count; i++)
            if (type_size(layouts[i]->type) == width) {
                layouts[i]->offset = end;
                end += layout_bytes(layouts[i]);
                ok = ok && json_object_set_new(header, names[i], describe(layouts[i])) == 0;
            }

    size_t length = json_dumpb(header, NULL, 0, JSON_COMPACT);
    *size = (int64_t)((LENGTH_SIZE + length) / ALIGNMENT + 1) * ALIGNMENT;
    char *bytes = ok ? malloc(*size) : NULL;
    if (bytes) {
        memset(bytes, ' ', *size);
        memcpy(bytes, &(uint64_t){htole64(*size - LENGTH_SIZE)}, LENGTH_SIZE);
        json_dumpb(header, bytes + LENGTH_SIZE, length, JSON_COMPACT);
    }
    for (int i = 0; i < count; i++) {
        layouts[i]->offset += *size;
        layouts[i]->swapped = HOST_IS_BIG_ENDIAN;
    }
    json_decref(header);
    return bytes;
}

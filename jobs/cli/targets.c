#include "cli/targets.h"

#include <inttypes.h>

bool class_weights_read(struct block *weights, const struct tensor_file *file, int64_t classes,
                        struct failure *failure) {
    struct tensor_file list = *file;
    struct box all = {.shape = {1, {classes}}};
    if (!layout_as_rows(&list.layout, &all.shape, false))
        return REFUSE(failure, "%s: its shape is %s, but %" PRId64 " classes need a weight each",
                      file->file.name, shape_format(&file->layout.shape).text, classes);
    list.layout.shape = all.shape;
    if (!block_read_as(weights, TYPE_F64, &list, &all, failure))
        return false;
    const double *values = weights->tensor.data;
    for (int64_t i = 0; i < classes; i++)
        if (!(values[i] >= 0 && isfinite(values[i])))
            return REFUSE(failure,
                          "%s: class %" PRId64
                          " has the weight %g; it must be finite, and 0 or more",
                          file->file.name, i, values[i]);
    return true;
}

bool fit_to_rows(struct tensor_file *file, const struct shape *rows, bool keep_last,
                 const char *owner, struct failure *failure) {
    return layout_as_rows(&file->layout, rows, keep_last) ||
           REFUSE(failure, "%s: its shape %s does not match the rows of %s, which are %s",
                  file->file.name, shape_format(&file->layout.shape).text, owner,
                  shape_format(rows).text);
}

bool labels_check_type(const struct tensor_file *file, struct failure *failure) {
    return !type_is_float(file->layout.type) ||
           REFUSE(failure, "%s: labels must be integers, not %s", file->file.name,
                  type_name(file->layout.type));
}

bool labels_check(const struct block *labels, const struct tensor_file *file, int64_t first_row,
                  int64_t classes, int64_t ignore_index, struct failure *failure) {
    const struct shape *shape = &labels->layout.shape;
    const int64_t *values = labels->tensor.data;
    for (int64_t i = 0, count = shape_elements(shape); i < count; i++)
        if (values[i] != ignore_index && (values[i] < 0 || values[i] >= classes))
            return REFUSE(
                failure,
                "%s: row %" PRId64 " has the label %" PRId64 "%s, which is neither a class "
                "from 0 to %" PRId64 " nor the ignore index %" PRId64,
                file->file.name, first_row + i / shape->length[shape->ndim - 1], values[i],
                values[i] == INT64_MAX ? " or more" : "", classes - 1, ignore_index);
    return true;
}

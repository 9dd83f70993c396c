#include "src/device/products/matrix.h"

#include <string.h>

bool sl_check_matrix_type(const sl_tensor *tensor, sl_error *error) {
    return !tensor->name || (sl_tensor_is_float(tensor) && tensor->type.bits <= 32) ||
           sl_invalid(error, "%s: the type must be f32, bf16 or f16", tensor->name);
}

bool sl_check_packed(const sl_tensor *tensor, sl_error *error) {
    sl_tensor packed = sl_tensor_packed(tensor, NULL, NULL);
    return tensor->elements == 0 ||
           memcmp(tensor->strides, packed.strides, sizeof packed.strides) == 0 ||
           sl_invalid(error, "%s: it must be packed in row-major order", tensor->name);
}

bool sl_check_rest(const sl_tensor *rest, const sl_tensor *upper, sl_error *error) {
    if (rest->name &&
        (rest->element_bytes != 2 || upper->element_bytes != 2 || !sl_same_shape(rest, upper)))
        return sl_invalid(error, "%s: it and its gradient must be 16-bit tensors of one shape",
                          rest->name);
    return sl_check_packed(rest, error);
}

/* Leaves out axes of length 1, and joins those that one stride can walk. */
static void map_rows(const sl_tensor *tensor, int row_axes, row_map *map) {
    *map = (row_map){.axes = 1, .lengths = {1}};
    for (int axis = 0; axis < row_axes; axis++) {
        long length = tensor->shape[axis], last = map->axes - 1;
        if (length == 1)
            continue;
        if (map->lengths[last] > 1 && length &&
            map->strides[last] != length * tensor->strides[axis])
            map->lengths[last = map->axes++] = 1;
        map->lengths[last] *= length;
        map->strides[last] = tensor->strides[axis];
    }
}

sl_matrix sl_matrix_of(const sl_tensor *tensor, int row_axes, sl_picks picks, sl_row_map *map) {
    if (!tensor->name)
        return (sl_matrix){0};
    map_rows(tensor, row_axes, &map->rows);
    map->rows.has_picks = picks.is_set;
    map->rows.picks_offset = picks.place.offset;
    map->picks = picks.place.memory;
    int64_t rows = 1;
    for (int axis = 0; axis < row_axes; axis++)
        rows *= tensor->shape[axis];
    bool has_columns = row_axes < tensor->axes;
    return (sl_matrix){.type = tensor->element_bytes == 4       ? MATRIX_F32
                               : tensor->type.code == kDLBfloat ? MATRIX_BF16
                                                                : MATRIX_F16,
                       .rows = picks.is_set ? picks.count : rows,
                       .columns = has_columns ? tensor->shape[row_axes] : 1,
                       .row_stride = map->rows.strides[0],
                       .column_stride = has_columns ? tensor->strides[row_axes] : 1,
                       .place = sl_tensor_place(tensor),
                       .map = picks.is_set || map->rows.axes > 1 ? map : NULL};
}

/* The stride of an axis of length 1 means nothing. */
static int64_t leading_of_rows(sl_matrix m) {
    if (m.columns > 1 && m.column_stride != 1)
        return 0;
    return m.rows == 1 ? m.columns : m.row_stride >= m.columns ? m.row_stride : 0;
}

sl_blas_layout sl_blas_layout_of(const sl_matrix *matrix) {
    if (matrix->map)
        return (sl_blas_layout){0};
    int64_t leading = leading_of_rows(*matrix);
    return (sl_blas_layout){!leading, leading ? leading : leading_of_rows(sl_transposed(*matrix))};
}

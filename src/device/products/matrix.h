/* A view of a matrix, on the host or on the device. */
#ifndef SL_MATRIX_H
#define SL_MATRIX_H

#include "kernels/training/matrix_jobs.h"
#include "src/device/device.h"

/* Where the rows of a tensor are, if no single stride says so. */
typedef struct sl_row_map {
    row_map rows;
    sl_memory picks;
} sl_row_map;

/* All zeros is an absent matrix. */
typedef struct sl_matrix {
    int type; /* MATRIX_ */
    int64_t rows, columns;
    int64_t row_stride, column_stride;
    sl_place place;
    const sl_row_map *map; /* or NULL; it stands for row_stride */
    int64_t first;         /* of the map's rows */
} sl_matrix;

static inline int64_t sl_matrix_element_bytes(int type) {
    return type == MATRIX_F32 ? 4 : 2;
}

static inline sl_matrix sl_matrix_rows(sl_matrix matrix, int64_t first, int64_t count) {
    if (matrix.map)
        matrix.first += first;
    else
        matrix.place.offset += first * matrix.row_stride * sl_matrix_element_bytes(matrix.type);
    matrix.rows = count;
    return matrix;
}

static inline sl_matrix sl_matrix_columns(sl_matrix matrix, int64_t first, int64_t count) {
    matrix.place.offset += first * matrix.column_stride * sl_matrix_element_bytes(matrix.type);
    matrix.columns = count;
    return matrix;
}

/* Of a matrix with no map. */
static inline sl_matrix sl_transposed(sl_matrix m) {
    return (sl_matrix){m.type, m.columns, m.rows, m.column_stride, m.row_stride, m.place, NULL, 0};
}

/* Some of a tensor's rows, as `count` int64 numbers. */
typedef struct sl_picks {
    bool is_set; /* if not, all rows are taken in order */
    sl_place place;
    int64_t count;
} sl_picks;

/* Each accepts an absent tensor. The type must be f32, bf16 or f16. */
bool sl_check_matrix_type(const sl_tensor *tensor, sl_error *error);
bool sl_check_packed(const sl_tensor *tensor, sl_error *error);
/* Whether the two can hold a matrix of MATRIX_SPLIT between them. */
bool sl_check_rest(const sl_tensor *rest, const sl_tensor *upper, sl_error *error);

/* A view of an f32, bf16 or f16 tensor, or of an absent one. Its first `row_axes` axes number the
 * rows, and at most one follows them. The view may point to `map`. */
sl_matrix sl_matrix_of(const sl_tensor *tensor, int row_axes, sl_picks picks, sl_row_map *map);

/* A matrix as BLAS takes it, in row-major order. A `leading` of 0: it has no such form. */
typedef struct sl_blas_layout {
    bool transposed;
    int64_t leading;
} sl_blas_layout;

sl_blas_layout sl_blas_layout_of(const sl_matrix *matrix);

#endif

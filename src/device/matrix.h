/* Matrix products and conversions. On a CPU they run on the host, by oneDNN; on any other device
 * they go to its queue, by CLBlast. */
#ifndef SL_MATRIX_H
#define SL_MATRIX_H

#include "kernels/job.h"
#include "kernels/training/training.h"
#include "src/device/device.h"

/* Element [0, 0] is `offset` elements from `host`, and from the start of `memory`. */
typedef struct sl_matrix {
    int type;
    int64_t rows, columns;
    int64_t offset, row_stride, column_stride;
    char *host;
    sl_memory memory;
} sl_matrix;

static inline int64_t sl_matrix_element_bytes(int type) {
    return type == TYPE_F32 ? 4 : 2;
}

static inline sl_matrix sl_matrix_rows(sl_matrix matrix, int64_t first, int64_t count) {
    matrix.offset += first * matrix.row_stride;
    matrix.rows = count;
    return matrix;
}

static inline sl_matrix sl_matrix_columns(sl_matrix matrix, int64_t first, int64_t count) {
    matrix.offset += first * matrix.column_stride;
    matrix.columns = count;
    return matrix;
}

static inline sl_matrix sl_transposed(sl_matrix m) {
    return (sl_matrix){m.type,          m.columns,    m.rows, m.offset,
                       m.column_stride, m.row_stride, m.host, m.memory};
}

/* A matrix as BLAS takes it, in row-major order. A `leading` of 0: it has no such form. */
typedef struct sl_blas_layout {
    bool transposed;
    int64_t leading;
} sl_blas_layout;

sl_blas_layout sl_blas_layout_of(const sl_matrix *matrix);

/* to = from + plus, in f32, rounded once. A NULL input is zeros, and `plus` may be `to`'s memory.
 * `lower_half` goes with whichever of the two is of TYPE_UPPER_HALF. */
typedef struct sl_conversion {
    const sl_matrix *from, *plus, *to, *lower_half;
} sl_conversion;

/* c = a * b, or c += a * b. The factors have one type and a BLAS layout; c is f32, and row-major.
 */
typedef struct sl_product {
    sl_matrix a, b, c;
    bool add;
} sl_product;

/* What does the work. It starts as all zeros. */
typedef struct sl_multiplier {
    sl_device *device;
    bool on_host;
    bool has_bf16; /* factors may be bf16 */

    sl_kernel *convert;
    sl_buffer spare; /* CLBlast's */
    int (*gemm_bf16)(char, char, int64_t, int64_t, int64_t, float, const void *, int64_t,
                     const void *, int64_t, float, float *, int64_t);
    int (*get_omp_threads)(void);
    void (*set_omp_threads)(int);
} sl_multiplier;

/* Does nothing the second time. */
bool sl_multiplier_open(sl_multiplier *multiplier, sl_device *device, sl_error *error);
void sl_multiplier_close(sl_multiplier *multiplier);

/* A row-major matrix in `buffer`, within the multiplier's reach, with rows `row_stride` apart. A
 * mirrored one is within the host's too, by sl_buffer_push and sl_buffer_pull. */
bool sl_matrix_reserve(const sl_multiplier *multiplier, sl_buffer *buffer, bool mirrored,
                       sl_matrix *matrix, sl_error *error);

/* Whether a product can read or write the matrix where it lies, were its type right. */
bool sl_can_multiply(const sl_multiplier *multiplier, const sl_matrix *matrix);

/* Call these from a worker. On a device they only enqueue. */
bool sl_multiply(sl_multiplier *multiplier, const sl_product *product, sl_error *error);
bool sl_convert(sl_multiplier *multiplier, sl_conversion conversion, sl_error *error);

/* The same on host memory, whatever the device. */
void sl_convert_on_host(sl_conversion conversion);

enum { SL_MOST_WORKERS = 256 };

/* Runs `work` once for each of `workers`, which is 1 on a device, and returns when all is done. */
typedef bool sl_work(const void *task, int worker, sl_error *error);
bool sl_run_workers(sl_multiplier *multiplier, int workers, sl_work *work, const void *task,
                    sl_error *error);

#endif

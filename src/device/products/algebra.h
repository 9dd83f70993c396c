/* Work on matrices. It is done either on the host, at once, or in the device's queue. */
#ifndef SL_ALGEBRA_H
#define SL_ALGEBRA_H

#include "src/device/products/matrix.h"

/* A library that multiplies matrices, loaded when it is first needed. It starts as all zeros. */
typedef struct sl_blas {
    const struct sl_blas_calls *calls;
    sl_device *device;
    bool has_bf16; /* factors may be bf16 */
    void *handle;  /* the library's own */
    sl_buffer spare;
} sl_blas;

/* oneDNN on the host; otherwise CLBlast or cuBLAS. It does nothing the second time. */
bool sl_blas_open(sl_blas *blas, sl_device *device, bool on_host, sl_error *error);
void sl_blas_close(sl_blas *blas);

/* Where the work is done. Once `error` is set, the functions that take this do nothing. */
typedef struct sl_algebra {
    sl_device *device;
    bool on_host;
    int threads;   /* that one function may start on the host */
    sl_blas *blas; /* only for products */
    sl_error *error;
} sl_algebra;

static inline bool sl_algebra_failed(const sl_algebra *algebra) {
    return algebra->error->status != SHARDLOSS_OK;
}

/* c = a * b, or c += a * b. The factors have one type; c is f32. */
typedef struct sl_product {
    sl_matrix a, b, c;
    bool add;
    bool allows_tf32; /* the factors are f32, but 11 bits of each are enough */
} sl_product;

/* Whether a product can read or write the matrix where it lies, were its type right. */
bool sl_can_multiply(const sl_algebra *algebra, const sl_matrix *matrix);
void sl_multiply(const sl_algebra *algebra, sl_product product);

/* The formulas of the next four are in kernels/training/matrix_jobs.h. In each, the matrices that
 * have a map have the same one. */

/* Only `to` is needed, and gives the shape; `from` and `plus` may be its memory. The factors are
 * f32 columns, of which the second is packed. */
typedef struct sl_conversion {
    sl_matrix from, row_factors, column_factors, plus, to, rest;
    float fill;
} sl_conversion;

void sl_convert(const sl_algebra *algebra, sl_conversion conversion);

/* Both write an f32 column. No matrix has a map. */
void sl_unit_factors(const sl_algebra *algebra, sl_matrix vectors, sl_matrix factors);
void sl_radial_multiples(const sl_algebra *algebra, sl_matrix vectors, sl_matrix gradient,
                         sl_matrix factors, sl_matrix multiples);

void sl_adamw(const sl_algebra *algebra, adamw_factors factors,
              const sl_matrix matrices[ADAMW_MATRICES]);

/* These two always go to the queue. */
void sl_enqueue_live_rows(const sl_algebra *algebra, sl_memory workspace, live_job job);
void sl_enqueue_fill(const sl_algebra *algebra, sl_place place, int64_t count, int64_t word);

/* Runs `work` once for each of `workers`, and returns when all have. Each gets a thread, and an
 * algebra that starts no more. On a device there is one worker, who only enqueues. */
typedef void sl_work(const sl_algebra *algebra, const void *task, int worker, int workers);
void sl_run_workers(const sl_algebra *algebra, int workers, sl_work *work, const void *task);

/* The most workers that get `worth` units of the work each. */
int sl_workers_for(const sl_algebra *algebra, int64_t units, int64_t worth);

#endif

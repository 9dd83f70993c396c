/* What each library of matrix products does for algebra.h. */
#ifndef SL_BLAS_H
#define SL_BLAS_H

#include "src/device/products/algebra.h"

typedef struct sl_blas_calls {
    /* `close` follows even a failure. */
    bool (*open)(sl_blas *blas, sl_error *error);
    void (*close)(sl_blas *blas);
    /* No length is 0. */
    void (*multiply)(sl_blas *blas, const sl_product *product, sl_error *error);
    /* The farthest element that it can index, from the start of a matrix's memory. */
    int64_t most_index;
    int64_t most_stride;
} sl_blas_calls;

extern const sl_blas_calls sl_onednn, sl_clblast, sl_cublas;

#endif

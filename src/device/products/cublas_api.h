/* The part of cuBLAS's interface that is used, so that the build needs no CUDA toolkit. A test
 * holds it against the toolkit's own header. */
#ifndef SL_CUBLAS_API_H
#define SL_CUBLAS_API_H

#include <stddef.h>

enum {
    SL_CUBLAS_STATUS_ALLOC_FAILED = 3,
    SL_CUBLAS_OP_N = 0,
    SL_CUBLAS_OP_T = 1,
    SL_CUDA_R_32F = 0,
    SL_CUDA_R_16BF = 14,
    SL_CUBLAS_COMPUTE_32F = 68,
    SL_CUBLAS_COMPUTE_32F_FAST_TF32 = 77,
    SL_CUBLAS_GEMM_DEFAULT = -1
};

struct cublasContext;
struct CUstream_st;

/* An enumeration with no negative value is an unsigned int. */
typedef struct sl_cublas_functions {
    unsigned (*cublasCreate_v2)(struct cublasContext **handle);
    unsigned (*cublasDestroy_v2)(struct cublasContext *handle);
    unsigned (*cublasSetStream_v2)(struct cublasContext *handle, struct CUstream_st *stream);
    unsigned (*cublasSetWorkspace_v2)(struct cublasContext *handle, void *memory, size_t bytes);
    unsigned (*cublasGemmEx)(struct cublasContext *handle, unsigned a_order, unsigned b_order,
                             int m, int n, int k, const void *alpha, const void *a, unsigned a_type,
                             int a_leading, const void *b, unsigned b_type, int b_leading,
                             const void *beta, void *c, unsigned c_type, int c_leading,
                             unsigned arithmetic, int algorithm);
} sl_cublas_functions;

/* In the struct's order. */
#define SL_CUBLAS_FUNCTIONS(F)                                                                     \
    F(cublasCreate_v2)                                                                             \
    F(cublasDestroy_v2) F(cublasSetStream_v2) F(cublasSetWorkspace_v2) F(cublasGemmEx)

#endif

/* A stand-in for cuBLAS, over the stand-in for NVIDIA's driver: one product, as plain loops. Its
 * matrices are column-major, and it refuses what NVIDIA documents as invalid. */
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "src/device/products/cublas_api.h"
#include "tests/cuda/standin.h"

enum { NOT_INITIALIZED = 1, INVALID_VALUE = 7, NOT_SUPPORTED = 15 };

struct cublasContext {
    CUcontext context;
    CUstream stream;
    bool has_workspace;
};

typedef struct factor {
    CUdeviceptr address;
    int64_t row_step, column_step;
} factor;

typedef struct gemm {
    int m, n, k;
    float alpha, beta;
    factor a, b, c;
    unsigned type, arithmetic;
} gemm;

__typeof__(*(sl_cublas_functions){0}.cublasCreate_v2) cublasCreate_v2;
__typeof__(*(sl_cublas_functions){0}.cublasDestroy_v2) cublasDestroy_v2;
__typeof__(*(sl_cublas_functions){0}.cublasSetStream_v2) cublasSetStream_v2;
__typeof__(*(sl_cublas_functions){0}.cublasSetWorkspace_v2) cublasSetWorkspace_v2;
__typeof__(*(sl_cublas_functions){0}.cublasGemmEx) cublasGemmEx;

static CUcontext current_context(void) {
    CUcontext context = NULL;
    cuCtxGetCurrent(&context);
    return context;
}

unsigned cublasCreate_v2(struct cublasContext **handle) {
    *handle = current_context() ? calloc(1, sizeof **handle) : NULL;
    if (*handle)
        (*handle)->context = current_context();
    return *handle ? 0 : NOT_INITIALIZED;
}

unsigned cublasDestroy_v2(struct cublasContext *handle) {
    free(handle);
    return 0;
}

unsigned cublasSetStream_v2(struct cublasContext *handle, CUstream stream) {
    handle->stream = stream;
    handle->has_workspace = false;
    return 0;
}

unsigned cublasSetWorkspace_v2(struct cublasContext *handle, void *memory, size_t bytes) {
    handle->has_workspace = memory && bytes;
    return (uintptr_t)memory % 256 ? INVALID_VALUE : 0;
}

/* TF32 keeps 10 bits of a fraction. */
static float element(const gemm *g, const void *data, int64_t at) {
    uint32_t bits = g->type == SL_CUDA_R_16BF ? (uint32_t)((const uint16_t *)data)[at] << 16
                                              : ((const uint32_t *)data)[at];
    bits &= g->arithmetic == SL_CUBLAS_COMPUTE_32F_FAST_TF32 ? ~0x1fffU : ~0U;
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static void multiply(void *argument) {
    const gemm *g = argument;
    const void *a = standin_reach(g->a.address), *b = standin_reach(g->b.address);
    for (int64_t column = 0; column < g->n; column++)
        for (int64_t row = 0; row < g->m; row++) {
            float sum = 0;
            for (int64_t i = 0; i < g->k; i++)
                sum += element(g, a, row * g->a.row_step + i * g->a.column_step) *
                       element(g, b, i * g->b.row_step + column * g->b.column_step);
            float *out = (float *)standin_reach(g->c.address) + row + column * g->c.column_step;
            *out = g->alpha * sum + (g->beta == 0 ? 0 : g->beta * *out);
        }
}

static factor factor_of(const void *address, unsigned order, int leading) {
    bool as_is = order == SL_CUBLAS_OP_N;
    return (factor){(uintptr_t)address, as_is ? 1 : leading, as_is ? leading : 1};
}

/* Without a workspace, the real one may allocate, so this one refuses. */
unsigned cublasGemmEx(struct cublasContext *handle, unsigned a_order, unsigned b_order, int m,
                      int n, int k, const void *alpha, const void *a, unsigned a_type,
                      int a_leading, const void *b, unsigned b_type, int b_leading,
                      const void *beta, void *c, unsigned c_type, int c_leading,
                      unsigned arithmetic, int algorithm) {
    if (handle->context != current_context() || !handle->has_workspace)
        return NOT_INITIALIZED;
    if (m < 1 || n < 1 || k < 1 || a_leading < (a_order == SL_CUBLAS_OP_N ? m : k) ||
        b_leading < (b_order == SL_CUBLAS_OP_N ? k : n) || c_leading < m)
        return INVALID_VALUE;
    if (a_type != b_type || c_type != SL_CUDA_R_32F || algorithm != SL_CUBLAS_GEMM_DEFAULT ||
        (a_type != SL_CUDA_R_32F && arithmetic != SL_CUBLAS_COMPUTE_32F))
        return NOT_SUPPORTED;
    gemm g = {m,
              n,
              k,
              *(const float *)alpha,
              *(const float *)beta,
              factor_of(a, a_order, a_leading),
              factor_of(b, b_order, b_leading),
              factor_of(c, SL_CUBLAS_OP_N, c_leading),
              a_type,
              arithmetic};
    standin_enqueue(handle->stream, multiply, &g, sizeof g);
    return 0;
}

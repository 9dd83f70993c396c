/* Products in a CUDA stream, by cuBLAS. */
#include <stdlib.h>

#include "src/base/library.h"
#include "src/device/cuda/state.h"
#include "src/device/products/blas.h"
#include "src/device/products/cublas_api.h"

/* What NVIDIA recommends from Hopper on. With memory of its own, cuBLAS allocates none while a
 * graph is being captured. */
enum { SPARE_BYTES = 32 << 20 };

typedef struct cublas {
    sl_cublas_functions call;
    struct cublasContext *handle;
} cublas;

static bool succeeded(unsigned status, const char *what, sl_error *error) {
    return status == 0 || sl_fail(error,
                                  status == SL_CUBLAS_STATUS_ALLOC_FAILED ? SHARDLOSS_OUT_OF_MEMORY
                                                                          : SHARDLOSS_DEVICE_ERROR,
                                  "%s failed (cuBLAS status %u)", what, status);
}

static void *address_of(const sl_matrix *matrix) {
    return (char *)matrix->place.memory + matrix->place.offset;
}

/* To cuBLAS a row-major matrix is its transpose, so it is asked for c^T = b^T a^T. */
static unsigned enqueue(const cublas *library, const sl_product *product) {
    const sl_matrix *a = &product->a, *b = &product->b, *c = &product->c;
    sl_blas_layout of_a = sl_blas_layout_of(a), of_b = sl_blas_layout_of(b);
    unsigned type = a->type == MATRIX_F32 ? SL_CUDA_R_32F : SL_CUDA_R_16BF;
    const float alpha = 1, beta = product->add;
    return library->call.cublasGemmEx(
        library->handle, of_b.transposed ? SL_CUBLAS_OP_T : SL_CUBLAS_OP_N,
        of_a.transposed ? SL_CUBLAS_OP_T : SL_CUBLAS_OP_N, (int)c->columns, (int)c->rows,
        (int)a->columns, &alpha, address_of(b), type, (int)of_b.leading, address_of(a), type,
        (int)of_a.leading, &beta, address_of(c), SL_CUDA_R_32F, (int)sl_blas_layout_of(c).leading,
        product->allows_tf32 ? SL_CUBLAS_COMPUTE_32F_FAST_TF32 : SL_CUBLAS_COMPUTE_32F,
        SL_CUBLAS_GEMM_DEFAULT);
}

/* Setting the stream makes cuBLAS forget its workspace. */
static void multiply(sl_blas *blas, const sl_product *product, sl_error *error) {
    const cublas *library = blas->handle;
    if (!sl_cuda_enter(blas->device, error))
        return;
    unsigned status =
        library->call.cublasSetStream_v2(library->handle, sl_cuda_stream(blas->device));
    if (!status)
        status =
            library->call.cublasSetWorkspace_v2(library->handle, blas->spare.memory, SPARE_BYTES);
    succeeded(status ? status : enqueue(library, product), "a matrix product", error);
    sl_cuda_leave();
}

static bool open_library(sl_blas *blas, sl_error *error) {
    static const char *const files[] = {"libcublas.so.13", "libcublas.so.12", NULL};
    static const char *const names[] = {SL_CUBLAS_FUNCTIONS(SL_FUNCTION_NAME) NULL};
    const char *const *usable = files + (sl_cuda_generation() < 13);
    void *file = sl_cuda_open_library(usable);
    if (!file)
        return sl_fail(
            error, SHARDLOSS_DEVICE_ERROR,
            "the fused output layer needs cuBLAS, and %s did not load. It comes with the CUDA "
            "toolkit and with PyTorch's CUDA wheels: set CUDA_HOME or LD_LIBRARY_PATH",
            *usable);
    cublas *library = blas->handle = calloc(1, sizeof *library);
    if (!library)
        return sl_fail(error, SHARDLOSS_OUT_OF_MEMORY, "cannot allocate host memory for cuBLAS");
    if (!sl_find_functions(file, "cuBLAS", names, &library->call, error) ||
        !sl_buffer_reserve(blas->device, &blas->spare, SPARE_BYTES, false, error) ||
        !sl_cuda_enter(blas->device, error))
        return false;
    unsigned status = library->call.cublasCreate_v2(&library->handle);
    sl_cuda_leave();
    blas->has_bf16 = sl_cuda_of(blas->device)->target.architecture >= 80;
    return succeeded(status, "starting cuBLAS", error);
}

static void close_library(sl_blas *blas) {
    cublas *library = blas->handle;
    sl_error ignored = {0};
    if (library && library->handle && sl_cuda_enter(blas->device, &ignored)) {
        library->call.cublasDestroy_v2(library->handle);
        sl_cuda_leave();
    }
    free(library);
}

const sl_blas_calls sl_cublas = {open_library, close_library, multiply, INT64_MAX, INT32_MAX};

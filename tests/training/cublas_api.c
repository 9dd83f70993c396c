/* Compiles only if the library's declarations of cuBLAS agree with the toolkit's. */
#include <cublas_api.h>

#include "src/device/products/cublas_api.h"

#define SAME_TYPE(name)                                                                            \
    _Static_assert(__builtin_types_compatible_p(__typeof__(&(name)),                               \
                                                __typeof__((sl_cublas_functions){0}.name)),        \
                   #name);
#define SAME_VALUE(name) _Static_assert((int)(name) == (int)SL_##name, #name)

SL_CUBLAS_FUNCTIONS(SAME_TYPE)

SAME_VALUE(CUBLAS_STATUS_ALLOC_FAILED);
SAME_VALUE(CUBLAS_OP_N);
SAME_VALUE(CUBLAS_OP_T);
SAME_VALUE(CUDA_R_32F);
SAME_VALUE(CUDA_R_16BF);
SAME_VALUE(CUBLAS_COMPUTE_32F);
SAME_VALUE(CUBLAS_COMPUTE_32F_FAST_TF32);
SAME_VALUE(CUBLAS_GEMM_DEFAULT);

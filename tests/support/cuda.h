/* NVIDIA's driver or its stand-in, for the tests' own calls. */
#ifndef TESTS_CUDA_H
#define TESTS_CUDA_H

#include "../cuda/standin.h"
#include "harness.h"
#include "src/base/library.h"

typedef struct cuda_functions {
    SL_DRIVER_FUNCTIONS(SL_FUNCTION_MEMBER)
    TEST_FUNCTIONS(SL_FUNCTION_MEMBER)
    SL_FUNCTION_MEMBER(standin_take_counts) /* NULL on a real driver */
} cuda_functions;

const cuda_functions *cuda(void);

/* Makes one call in the primary context of the tests' GPU, and gives its result. No context is
 * left current, so the library must bind its own. */
#define CUDA(call) (bind_gpu(), unbind_gpu(cuda()->call))
void bind_gpu(void);
CUresult unbind_gpu(CUresult passed_on);

#endif

#include "cuda.h"

#include <dlfcn.h>

#include "memory.h"

const cuda_functions *cuda(void) {
    static cuda_functions functions;
    if (functions.cuInit)
        return &functions;
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    require(library);
#define FIND(name) *(void **)&functions.name = dlsym(library, #name);
    SL_DRIVER_FUNCTIONS(FIND) TEST_FUNCTIONS(FIND) FIND(standin_take_counts);
    require(functions.cuInit(0) == CUDA_SUCCESS);
    return &functions;
}

void bind_gpu(void) {
    static CUcontext context;
    CUdevice gpu = 0;
    if (!context)
        require(!cuda()->cuDeviceGet(&gpu, device_of_tensors().device_id) &&
                !cuda()->cuDevicePrimaryCtxRetain(&context, gpu));
    require(!cuda()->cuCtxPushCurrent_v2(context));
}

CUresult unbind_gpu(CUresult passed_on) {
    CUcontext popped = NULL;
    require(!cuda()->cuCtxPopCurrent_v2(&popped));
    return passed_on;
}

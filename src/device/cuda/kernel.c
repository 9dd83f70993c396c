/* Loading and launching kernels in CUDA. */
#include "src/device/cuda/cache.h"
#include "src/device/cuda/state.h"

static CUresult load(sl_device *device, sl_kernel *kernel, const void *image) {
    CUmodule module = NULL;
    CUresult code = SL_IN_CONTEXT(device->driver, sl_cu.cuModuleLoadData(&module, image));
    kernel->module = code == CUDA_SUCCESS ? module : NULL;
    return code;
}

static bool make_module(sl_device *device, sl_kernel *kernel, sl_source source, sl_error *error) {
    const sl_target *target = &sl_cuda_of(device)->target;
    sl_cache_key key = {{sl_compile_hash(1, target, source), sl_compile_hash(2, target, source)}};
    sl_scratch image = {0};
    size_t bytes = 0;
    bool ok = sl_cache_read(key, &image) && load(device, kernel, image.data) == CUDA_SUCCESS;
    if (!ok) {
        ok = sl_compile(target, kernel->program->kernel, source, &image, &bytes, error) &&
             sl_cuda_ok(load(device, kernel, image.data), "loading a kernel", error);
        if (ok)
            sl_cache_write(key, image.data, bytes);
    }
    sl_scratch_free(&image);
    return ok;
}

bool sl_cuda_build(sl_device *device, sl_kernel *kernel, sl_source source, sl_error *error) {
    if (kernel->owns_module && !make_module(device, kernel, source, error))
        return false;
    CUfunction function = NULL;
    CUresult code =
        SL_IN_CONTEXT(device->driver, sl_cu.cuModuleGetFunction(&function, kernel->module,
                                                                kernel->program->kernel));
    kernel->function = function;
    return sl_cuda_ok(code, "finding a kernel", error);
}

static CUresult launch(sl_device *device, CUfunction function, int64_t groups, void **parameters) {
    sl_cuda_captures(device);
    return sl_cu.cuLaunchKernel(function, (unsigned)groups, 1, 1, (unsigned)device->group, 1, 1, 0,
                                sl_cuda_stream(device), parameters, NULL);
}

bool sl_cuda_launch(sl_device *device, sl_kernel *kernel, const void *job, const sl_memory *buffers,
                    int64_t groups, sl_error *error) {
    void *parameters[1 + SL_MOST_BUFFERS] = {(void *)job};
    for (int i = 0; i < kernel->program->buffers; i++)
        parameters[1 + i] = (void *)&buffers[i];
    return sl_cuda_ok(
        SL_IN_CONTEXT(device->driver, launch(device, kernel->function, groups, parameters)),
        "launching a kernel", error);
}

void sl_cuda_free_kernel(sl_device *device, sl_kernel *kernel) {
    if (kernel->module && kernel->owns_module)
        (void)SL_IN_CONTEXT(device->driver, sl_cu.cuModuleUnload(kernel->module));
}

/* Loading CUDA, binding a GPU, and errors. */
#include "src/device/cuda/cuda.h"

#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

enum { OLDEST_GENERATION = 12 };

struct sl_driver_functions sl_cu;
static sl_error load_error;
static int driver_version;

static _Thread_local int pushes;
static _Thread_local unsigned callers_capture_mode;

static bool load_driver(sl_error *error) {
    static const char *const names[] = {SL_DRIVER_FUNCTIONS(SL_FUNCTION_NAME) NULL};
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    if (!library)
        return sl_fail(error, SHARDLOSS_DEVICE_ERROR,
                       "CUDA needs NVIDIA's driver, and libcuda.so.1 did not load (%s)", dlerror());
    if (!sl_find_functions(library, "libcuda.so.1", names, &sl_cu, error) ||
        !sl_cuda_ok(sl_cu.cuDriverGetVersion(&driver_version), "reading CUDA's version", error))
        return false;
    if (sl_cuda_generation() < OLDEST_GENERATION)
        return sl_fail(error, SHARDLOSS_DEVICE_ERROR,
                       "libcuda.so.1 is too old: this NVIDIA driver is for CUDA %d.%d, and %d.0 is "
                       "needed",
                       sl_cuda_generation(), driver_version % 1000 / 10, OLDEST_GENERATION);
    return sl_cuda_ok(sl_cu.cuInit(0), "starting CUDA", error);
}

static void load_once(void) {
    load_driver(&load_error);
}

bool sl_cuda_load(sl_error *error) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_once);
    return load_error.status == SHARDLOSS_OK ||
           sl_fail(error, load_error.status, "%s", load_error.message);
}

int sl_cuda_generation(void) {
    return driver_version / 1000;
}

static void *open_first(const char *folder, const char *const *names, int flags) {
    void *library = NULL;
    for (; *names && !library; names++) {
        char path[PATH_MAX];
        (void)snprintf(path, sizeof path, "%s%s%s", folder, *folder ? "/lib64/" : "", *names);
        library = dlopen(path, RTLD_NOW | flags);
    }
    return library;
}

void *sl_cuda_open_library(const char *const *names) {
    const char *home = getenv("CUDA_HOME");
    void *library = open_first("", names, RTLD_NOLOAD);
    library = library ? library : open_first("", names, 0);
    return library ? library : open_first(home && *home ? home : "/usr/local/cuda", names, 0);
}

bool sl_cuda_ok(CUresult code, const char *what, sl_error *error) {
    if (code == CUDA_SUCCESS)
        return true;
    const char *name = NULL;
    sl_cu.cuGetErrorName(code, &name);
    if (code == CUDA_ERROR_OUT_OF_MEMORY)
        return sl_fail(error, SHARDLOSS_OUT_OF_MEMORY, "%s ran out of memory (%s)", what, name);
    return sl_fail(error, SHARDLOSS_DEVICE_ERROR, "%s failed (CUDA error %u, %s)", what, code,
                   name ? name : "unknown");
}

CUresult sl_cuda_push(CUcontext context) {
    CUresult code = sl_cu.cuCtxPushCurrent_v2(context);
    if (code == CUDA_SUCCESS && pushes++ == 0) {
        callers_capture_mode = CU_STREAM_CAPTURE_MODE_RELAXED;
        sl_cu.cuThreadExchangeStreamCaptureMode(&callers_capture_mode);
    }
    return code;
}

CUresult sl_cuda_pop(CUresult passed_on) {
    CUcontext popped = NULL;
    if (--pushes == 0)
        sl_cu.cuThreadExchangeStreamCaptureMode(&callers_capture_mode);
    sl_cu.cuCtxPopCurrent_v2(&popped);
    return passed_on;
}

/* The stand-in's devices and contexts. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "driver.h"

enum { MOST_PUSHED = 16 };

standin_counts counts;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bool is_started;
static struct CUctx_st primaries[GPUS];
static _Thread_local CUcontext pushed[MOST_PUSHED];
static _Thread_local int depth;

CUcontext enter(void) {
    pthread_mutex_lock(&lock);
    return depth ? pushed[depth - 1] : NULL;
}

void leave(CUcontext *context) {
    (void)context;
    pthread_mutex_unlock(&lock);
}

void misuse(const char *what) {
    (void)fprintf(stderr, "CUDA stand-in: %s\n", what);
    abort();
}

void *zeroed(size_t bytes) {
    void *memory = calloc(1, bytes);
    if (!memory)
        misuse("out of host memory");
    return memory;
}

int setting(const char *name, int otherwise) {
    const char *text = getenv(name);
    return text ? (int)strtol(text, NULL, 10) : otherwise;
}

standin_counts standin_take_counts(void) {
    standin_counts taken = counts;
    counts = (standin_counts){.live_allocations = taken.live_allocations};
    return taken;
}

CUresult cuInit(unsigned flags) {
    is_started = flags == 0;
    return is_started ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDriverGetVersion(int *version) {
    *version = setting("STANDIN_DRIVER_VERSION", 13000);
    return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult code, const char **name) {
#define NAMED(constant, value) {#constant, constant},
    static const struct {
        const char *name;
        CUresult code;
    } constants[] = {SL_CUDA_CONSTANTS(NAMED) TEST_CONSTANTS(NAMED)};
    *name = NULL;
    for (size_t i = 0; i < sizeof constants / sizeof *constants; i++)
        if (constants[i].code == code && constants[i].name[2] == 'D') /* of CUDA_ */
            *name = constants[i].name;
    return *name ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

static CUresult check_device(CUdevice device) {
    REFUSE_UNLESS(is_started, CUDA_ERROR_NOT_INITIALIZED);
    return device >= 0 && device < GPUS ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetCount(int *count) {
    *count = GPUS;
    return check_device(0);
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    *device = ordinal;
    return check_device(ordinal);
}

CUresult cuDeviceGetName(char *name, int bytes, CUdevice device) {
    (void)snprintf(name, (size_t)bytes, "stand-in %d, not a GPU", device);
    return check_device(device);
}

CUresult cuDeviceGetAttribute(int *value, unsigned attribute, CUdevice device) {
    int architecture = setting("STANDIN_ARCHITECTURE", 90);
    if (attribute == CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK)
        *value = MOST_THREADS;
    else if (attribute == CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)
        *value = 1 << 20;
    else if (attribute == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)
        *value = setting("STANDIN_MULTIPROCESSORS", 2);
    else if (attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)
        *value = architecture / 10;
    else if (attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)
        *value = architecture % 10;
    else
        return CUDA_ERROR_INVALID_VALUE;
    return check_device(device);
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    CUresult code = check_device(device);
    if (code == CUDA_SUCCESS)
        *(*context = &primaries[device]) = (struct CUctx_st){device, true};
    return code;
}

CUresult cuCtxPushCurrent_v2(CUcontext context) {
    REFUSE_UNLESS(context >= primaries && context < primaries + GPUS && context->is_retained,
                  CUDA_ERROR_INVALID_CONTEXT);
    if (depth == MOST_PUSHED)
        misuse("contexts are pushed and never popped");
    pushed[depth++] = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent_v2(CUcontext *context) {
    REFUSE_UNLESS(depth > 0, CUDA_ERROR_INVALID_CONTEXT);
    *context = pushed[--depth];
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context) {
    *context = depth ? pushed[depth - 1] : NULL;
    return CUDA_SUCCESS;
}

/* The real NVRTC asks for the driver's private functions, to share its cache. */
CUresult cuGetExportTable(const void **table, const void *id) {
    (void)id;
    *table = NULL;
    return CUDA_ERROR_NOT_FOUND;
}

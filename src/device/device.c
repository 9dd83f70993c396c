/* Choosing and opening a device. */
#include "src/device/device.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "src/device/pocl.h"

enum { MOST_PLATFORMS = 16, MOST_DEVICES = 64 };

bool sl_opencl_ok(cl_int code, const char *what, sl_error *error) {
    if (code == CL_SUCCESS)
        return true;
    if (code == CL_OUT_OF_HOST_MEMORY || code == CL_MEM_OBJECT_ALLOCATION_FAILURE)
        return sl_fail(error, SHARDLOSS_OUT_OF_MEMORY, "%s ran out of memory (OpenCL error %d)",
                       what, code);
    return sl_fail(error, SHARDLOSS_DEVICE_ERROR, "%s failed (OpenCL error %d)", what, code);
}

/* A property that cannot be read stays zero. */
static void describe(sl_device *device, cl_device_id id) {
    cl_platform_id platform = NULL;
    cl_device_type type = 0;
    cl_device_fp_config f64 = 0;
    cl_uint units = 1;
    *device = (sl_device){.id = id};
    clGetDeviceInfo(id, CL_DEVICE_PLATFORM, sizeof(cl_platform_id), &platform, NULL);
    clGetDeviceInfo(id, CL_DEVICE_TYPE, sizeof type, &type, NULL);
    clGetDeviceInfo(id, CL_DEVICE_DOUBLE_FP_CONFIG, sizeof f64, &f64, NULL);
    clGetDeviceInfo(id, CL_DEVICE_MAX_COMPUTE_UNITS, sizeof units, &units, NULL);
    clGetDeviceInfo(id, CL_DEVICE_MAX_MEM_ALLOC_SIZE, sizeof(cl_ulong), &device->buffer_limit,
                    NULL);
    clGetDeviceInfo(id, CL_DEVICE_NAME, sizeof device->name - 1, device->name, NULL);
    clGetPlatformInfo(platform, CL_PLATFORM_NAME, sizeof device->platform - 1, device->platform,
                      NULL);
    device->is_gpu = (type & (CL_DEVICE_TYPE_GPU | CL_DEVICE_TYPE_ACCELERATOR)) != 0;
    device->is_pocl =
        !device->is_gpu && strcmp(device->platform, "Portable Computing Language") == 0;
    device->is_simulator = strcmp(device->platform, "Oclgrind") == 0;
    device->runs_in_caller =
        device->is_simulator ||
        (device->is_pocl && (strstr(device->name, "basic") || strstr(device->name, "minimal")));
    device->has_f64 = f64 != 0;
    device->threads = device->most_threads = (int)units;
}

static int list_devices(cl_device_id *ids) {
    cl_platform_id platforms[MOST_PLATFORMS];
    cl_uint platform_count = 0;
    int total = 0;
    if (clGetPlatformIDs(MOST_PLATFORMS, platforms, &platform_count) != CL_SUCCESS)
        return 0;
    for (cl_uint i = 0; i < platform_count && i < MOST_PLATFORMS && total < MOST_DEVICES; i++) {
        cl_uint count = 0;
        if (clGetDeviceIDs(platforms[i], CL_DEVICE_TYPE_ALL, MOST_DEVICES - total, ids + total,
                           &count) == CL_SUCCESS)
            total = (int)sl_min(MOST_DEVICES, total + (int64_t)count);
    }
    return total;
}

static bool matches(const sl_device *device, int index, const char *wanted) {
    char *end = NULL;
    long number = strtol(wanted, &end, 10);
    if (*wanted && !*end)
        return number == index;
    if (strcmp(wanted, "gpu") == 0 || strcmp(wanted, "cpu") == 0)
        return device->is_gpu == (*wanted == 'g');
    return strcasestr(device->name, wanted) || strcasestr(device->platform, wanted);
}

/* A GPU first; among PoCL's devices, the one without a thread pool if one thread is wanted. */
static int merit(const sl_device *device, int threads) {
    if (device->is_gpu)
        return 5;
    if (!device->is_pocl)
        return 1;
    return device->runs_in_caller ? 3 : sl_min(threads, device->threads) > 1 ? 4 : 2;
}

static bool choose(sl_device *device, int threads, int local_rank, sl_error *error) {
    cl_device_id ids[MOST_DEVICES], best[MOST_DEVICES];
    int count = list_devices(ids), best_count = 0, best_merit = 0;
    if (count == 0)
        return sl_fail(error, SHARDLOSS_DEVICE_ERROR,
                       "no OpenCL device: install your GPU's OpenCL driver, or PoCL for the CPU "
                       "(Debian and Ubuntu: apt-get install pocl-opencl-icd)");
    const char *wanted = getenv("SHARDLOSS_DEVICE");
    for (int i = 0; i < count; i++) {
        describe(device, ids[i]);
        int value = merit(device, threads);
        if (value < best_merit || (wanted && !matches(device, i, wanted)))
            continue;
        if (value > best_merit)
            best_count = 0;
        best_merit = value;
        best[best_count++] = ids[i];
    }
    if (best_count == 0)
        return sl_invalid(error, "SHARDLOSS_DEVICE=%s matches none of the %d OpenCL devices",
                          wanted, count);
    describe(device, best[local_rank % best_count]);
    cl_int code = CL_SUCCESS;
    device->context = clCreateContext(NULL, 1, &device->id, NULL, NULL, &code);
    if (code == CL_SUCCESS)
        device->queue = clCreateCommandQueue(device->context, device->id, 0, &code);
    return sl_opencl_ok(code, "opening the device", error);
}

static bool adopt(sl_device *device, cl_command_queue queue, sl_error *error) {
    cl_device_id id = NULL;
    cl_context context = NULL;
    cl_command_queue_properties properties = 0;
    if (clGetCommandQueueInfo(queue, CL_QUEUE_DEVICE, sizeof(cl_device_id), &id, NULL) ||
        clGetCommandQueueInfo(queue, CL_QUEUE_CONTEXT, sizeof(cl_context), &context, NULL) ||
        clGetCommandQueueInfo(queue, CL_QUEUE_PROPERTIES, sizeof properties, &properties, NULL))
        return sl_invalid(error, "the config's queue is not an OpenCL command queue");
    if (properties & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE)
        return sl_invalid(error, "the config's queue must be an in-order one");
    describe(device, id);
    clRetainContext(device->context = context);
    clRetainCommandQueue(device->queue = queue);
    return true;
}

static bool choose_shape(sl_device *device, shardloss_kernel_shape shape, sl_error *error) {
    const char *name = getenv("SHARDLOSS_KERNEL_SHAPE");
    if (shape == SHARDLOSS_SHAPE_CPU || shape == SHARDLOSS_SHAPE_GPU)
        device->gpu_shape = shape == SHARDLOSS_SHAPE_GPU;
    else if (shape != SHARDLOSS_SHAPE_AUTO)
        return sl_invalid(error, "unknown kernel shape %d", (int)shape);
    else if (!name || !*name)
        device->gpu_shape = device->is_gpu;
    else if (strcmp(name, "cpu") == 0 || strcmp(name, "gpu") == 0)
        device->gpu_shape = *name == 'g';
    else
        return sl_invalid(error, "SHARDLOSS_KERNEL_SHAPE=%s is neither cpu nor gpu", name);
    return true;
}

/* Reads NAME=VALUE, a power of two up to `most`, from a comma-separated list. */
static bool tune(const char *list, const char *name, long most, int *value, sl_error *error) {
    const char *setting = list ? strstr(list, name) : NULL;
    if (!setting)
        return true;
    char *end = NULL;
    long number = strtol(setting + strlen(name), &end, 10);
    if ((*end && *end != ',') || number < 1 || number > most || (number & (number - 1)))
        return sl_invalid(error, "SHARDLOSS_TUNE: %s takes a power of two up to %ld", name, most);
    *value = (int)number;
    return true;
}

/* A larger group and more loads in flight hide more latency, and take more registers. A CPU that
 * runs the gpu shape only emulates a group, so a small one serves. */
static bool choose_constants(sl_device *device, sl_error *error) {
    size_t most = 1;
    clGetDeviceInfo(device->id, CL_DEVICE_MAX_WORK_GROUP_SIZE, sizeof most, &most, NULL);
    device->group = !device->gpu_shape ? 1 : device->is_gpu ? 256 : 16;
    while ((size_t)device->group > most)
        device->group /= 2;
    device->unroll = device->gpu_shape ? 4 : 2;
    const char *list = getenv("SHARDLOSS_TUNE");
    return (!device->gpu_shape || tune(list, "GROUP=", (long)most, &device->group, error)) &&
           tune(list, "UNROLL=", 16, &device->unroll, error);
}

bool sl_device_open(sl_device *device, const shardloss_config *config,
                    const sl_placement *placement, sl_error *error) {
    int wanted =
        config->threads ? (int)sl_min(config->threads, placement->share) : placement->share;
    sl_pocl_start(placement->cores, wanted == placement->cores);
    int threads = !sl_pocl_threads_chosen() ? wanted : config->threads ? config->threads : INT_MAX;
    if (config->queue ? !adopt(device, config->queue, error)
                      : !choose(device, threads, placement->local_rank, error))
        return false;
    sl_device_limit_threads(device, threads);
    device->most_threads = device->threads;
    /* OpenCL promises nothing of host memory that is not mapped; PoCL's CPU devices do. */
    device->shares_host_memory = device->is_pocl && !config->separate_memory;
    device->timeout = config->timeout;
    return choose_shape(device, config->kernel_shape, error) && choose_constants(device, error);
}

void sl_device_limit_threads(sl_device *device, int threads) {
    if (!device->is_gpu)
        device->threads =
            threads ? (int)sl_min(threads, device->most_threads) : device->most_threads;
}

void sl_device_close(sl_device *device) {
    sl_kernels_free(device);
    if (device->queue)
        clReleaseCommandQueue(device->queue);
    if (device->context)
        clReleaseContext(device->context);
    *device = (sl_device){0};
}

bool sl_device_finish(sl_device *device, sl_error *error) {
    return sl_opencl_ok(clFinish(device->queue), "waiting for the device", error);
}

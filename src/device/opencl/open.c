/* Choosing and opening an OpenCL device. */
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "src/device/opencl/pocl.h"
#include "src/device/opencl/pocl_cache.h"
#include "src/device/opencl/signals.h"
#include "src/device/opencl/state.h"

enum { MOST_PLATFORMS = 16, MOST_DEVICES = 64 };

/* What a choice of device goes by, beyond its description. */
typedef struct kind {
    cl_platform_id platform;
    cl_device_type type;
    cl_bool is_integrated;
} kind;

/* A property that cannot be read stays zero. */
static kind describe(sl_device *device, cl_device_id id) {
    cl_platform_id platform = NULL;
    cl_device_type type = 0;
    cl_bool is_integrated = CL_FALSE;
    cl_ulong cache_bytes = 0;
    cl_device_fp_config f64 = 0;
    cl_uint units = 1;
    size_t most_group = 1;
    *device = (sl_device){device->driver, device->state, .tensor_device = {kDLOpenCL, 0}};
    sl_opencl_of(device)->id = id;
    sl_cl.clGetDeviceInfo(id, CL_DEVICE_MAX_WORK_GROUP_SIZE, sizeof most_group, &most_group, NULL);
    sl_cl.clGetDeviceInfo(id, CL_DEVICE_PLATFORM, sizeof(cl_platform_id), &platform, NULL);
    sl_cl.clGetDeviceInfo(id, CL_DEVICE_TYPE, sizeof type, &type, NULL);
    sl_cl.clGetDeviceInfo(id, CL_DEVICE_DOUBLE_FP_CONFIG, sizeof f64, &f64, NULL);
    sl_cl.clGetDeviceInfo(id, CL_DEVICE_MAX_COMPUTE_UNITS, sizeof units, &units, NULL);
    sl_cl.clGetDeviceInfo(id, CL_DEVICE_MAX_MEM_ALLOC_SIZE, sizeof(cl_ulong), &device->buffer_limit,
                          NULL);
    sl_cl.clGetDeviceInfo(id, CL_DEVICE_NAME, sizeof device->name - 1, device->name, NULL);
    sl_cl.clGetPlatformInfo(platform, CL_PLATFORM_NAME, sizeof device->platform - 1,
                            device->platform, NULL);
    sl_cl.clGetDeviceInfo(id, CL_DEVICE_HOST_UNIFIED_MEMORY, sizeof is_integrated, &is_integrated,
                          NULL);
    sl_cl.clGetDeviceInfo(id, CL_DEVICE_GLOBAL_MEM_CACHE_SIZE, sizeof cache_bytes, &cache_bytes,
                          NULL);
    device->cache_bytes = (int64_t)cache_bytes;
    device->is_gpu = (type & (CL_DEVICE_TYPE_GPU | CL_DEVICE_TYPE_ACCELERATOR)) != 0;
    device->is_pocl =
        !device->is_gpu && strcmp(device->platform, "Portable Computing Language") == 0;
    device->is_simulator = strcmp(device->platform, "Oclgrind") == 0;
    device->runs_in_caller =
        device->is_simulator ||
        (device->is_pocl && (strstr(device->name, "basic") || strstr(device->name, "minimal")));
    device->has_f64 = f64 != 0;
    device->most_group = (int)most_group;
    device->threads = device->most_threads = (int)units;
    return (kind){platform, type, is_integrated};
}

static int list_devices(cl_device_id *ids) {
    cl_platform_id platforms[MOST_PLATFORMS];
    cl_uint platform_count = 0;
    int total = 0;
    if (sl_cl.clGetPlatformIDs(MOST_PLATFORMS, platforms, &platform_count) != CL_SUCCESS)
        return 0;
    for (cl_uint i = 0; i < platform_count && i < MOST_PLATFORMS && total < MOST_DEVICES; i++) {
        cl_uint count = 0;
        if (sl_cl.clGetDeviceIDs(platforms[i], CL_DEVICE_TYPE_ALL, MOST_DEVICES - total,
                                 ids + total, &count) == CL_SUCCESS)
            total = (int)sl_min(MOST_DEVICES, total + (int64_t)count);
    }
    return total;
}

static bool matches(const sl_device *device, kind is, int index, const char *wanted) {
    char *end = NULL;
    long number = strtol(wanted, &end, 10);
    if (*wanted && !*end)
        return number == index;
    if (strcmp(wanted, "gpu") == 0 || strcmp(wanted, "cpu") == 0)
        return is.type & (*wanted == 'g' ? CL_DEVICE_TYPE_GPU : CL_DEVICE_TYPE_CPU);
    return strcasestr(device->name, wanted) || strcasestr(device->platform, wanted);
}

/* A discrete GPU, then an integrated one, a CPU, and any other accelerator, which may well be an
 * emulator. Among PoCL's devices, the one without a thread pool if one thread is wanted. */
static int merit(const sl_device *device, kind is, int threads) {
    if (is.type & CL_DEVICE_TYPE_GPU)
        return is.is_integrated ? 5 : 6;
    if (device->is_gpu)
        return 0;
    if (!device->is_pocl)
        return 1;
    return device->runs_in_caller ? 3 : sl_min(threads, device->threads) > 1 ? 4 : 2;
}

static bool choose(sl_device *device, int threads, int local_rank, sl_error *error) {
    cl_device_id ids[MOST_DEVICES], best[MOST_DEVICES];
    int count = list_devices(ids), best_count = 0, best_merit = -1;
    cl_platform_id best_platform = NULL;
    if (count == 0)
        return sl_pocl_check_cache(error) &&
               sl_fail(error, SHARDLOSS_DEVICE_ERROR,
                       "no OpenCL device: install your GPU's OpenCL driver, or PoCL for the CPU "
                       "(Debian and Ubuntu: apt-get install pocl-opencl-icd)");
    const char *wanted = getenv("SHARDLOSS_DEVICE");
    for (int i = 0; i < count; i++) {
        kind is = describe(device, ids[i]);
        int value = merit(device, is, threads);
        if (value < best_merit || (wanted && !matches(device, is, i, wanted)))
            continue;
        if (value > best_merit) {
            best_count = 0;
            best_merit = value;
            best_platform = is.platform;
        }
        /* Two platforms may offer the same hardware, and they round differently. */
        if (is.platform == best_platform)
            best[best_count++] = ids[i];
    }
    if (best_count == 0)
        return sl_invalid(error, "SHARDLOSS_DEVICE=%s matches none of the %d OpenCL devices",
                          wanted, count);
    cl_device_id id = best[local_rank % best_count];
    describe(device, id);
    cl_int code = CL_SUCCESS;
    device->driver.context = sl_cl.clCreateContext(NULL, 1, &id, NULL, NULL, &code);
    if (code == CL_SUCCESS)
        device->queue = (sl_queue)sl_cl.clCreateCommandQueue(device->driver.context, id, 0, &code);
    return sl_opencl_ok(code, "opening the device", error);
}

static bool read_queue(cl_command_queue queue, cl_device_id *id, cl_context *context,
                       sl_error *error) {
    cl_command_queue_properties properties = 0;
    if (sl_cl.clGetCommandQueueInfo(queue, CL_QUEUE_DEVICE, sizeof(cl_device_id), id, NULL) ||
        sl_cl.clGetCommandQueueInfo(queue, CL_QUEUE_CONTEXT, sizeof(cl_context), context, NULL) ||
        sl_cl.clGetCommandQueueInfo(queue, CL_QUEUE_PROPERTIES, sizeof properties, &properties,
                                    NULL))
        return sl_invalid(error, "the queue is not an OpenCL command queue");
    return !(properties & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE) ||
           sl_invalid(error, "the queue must be an in-order one");
}

static bool adopt(sl_device *device, cl_command_queue queue, sl_error *error) {
    cl_device_id id = NULL;
    cl_context context = NULL;
    if (!read_queue(queue, &id, &context, error))
        return false;
    describe(device, id);
    sl_cl.clRetainContext(device->driver.context = context);
    sl_cl.clRetainCommandQueue(queue);
    device->queue = (sl_queue)queue;
    return true;
}

bool sl_opencl_set_queue(sl_device *device, void *queue, sl_error *error) {
    cl_device_id id = NULL;
    cl_context context = NULL;
    if (!read_queue(queue, &id, &context, error))
        return false;
    if (id != sl_opencl_of(device)->id || context != device->driver.context)
        return sl_invalid(error, "the queue belongs to another OpenCL device or context");
    sl_cl.clRetainCommandQueue(queue);
    sl_cl.clReleaseCommandQueue(sl_opencl_queue(device));
    device->queue = queue;
    return true;
}

static bool open_device(sl_device *device, const shardloss_config *config,
                        const sl_placement *placement, sl_error *error) {
    if (!sl_opencl_load(error))
        return false;
    sl_opencl *state = device->state = calloc(1, sizeof *state);
    if (!state)
        return sl_fail(error, SHARDLOSS_OUT_OF_MEMORY, "cannot allocate host memory for a device");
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
    cl_int code = CL_SUCCESS;
    device->side_queue =
        (sl_queue)sl_cl.clCreateCommandQueue(device->driver.context, state->id, 0, &code);
    return sl_opencl_ok(code, "opening the device", error) &&
           (!device->is_pocl || sl_pocl_check_cache(error));
}

bool sl_opencl_open(sl_device *device, const shardloss_config *config,
                    const sl_placement *placement, sl_error *error) {
    sl_keep_handlers();
    bool ok = open_device(device, config, placement, error);
    sl_restore_handlers();
    return ok;
}

void sl_opencl_close(sl_device *device) {
    sl_opencl *state = sl_opencl_of(device);
    if (device->side_queue) {
        sl_opencl_close_staging(device);
        sl_cl.clReleaseCommandQueue((cl_command_queue)device->side_queue);
    }
    sl_keep_handlers();
    if (device->queue)
        sl_cl.clReleaseCommandQueue(sl_opencl_queue(device));
    if (device->driver.context)
        sl_cl.clReleaseContext(device->driver.context);
    sl_restore_handlers();
    free(state);
}

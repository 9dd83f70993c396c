/* Opening a device through one of the back ends. */
#include <stdlib.h>
#include <string.h>

#include "src/device/backend.h"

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
    device->group = !device->gpu_shape ? 1 : device->is_gpu ? 512 : 16;
    while (device->group > device->most_group)
        device->group /= 2;
    device->unroll = device->gpu_shape ? 4 : 2;
    const char *list = getenv("SHARDLOSS_TUNE");
    return (!device->gpu_shape ||
            tune(list, "GROUP=", device->most_group, &device->group, error)) &&
           tune(list, "UNROLL=", 16, &device->unroll, error);
}

/* Reads SHARDLOSS_DEVICE=cuda or cuda:N into a config that names no device. */
static bool read_cuda_variable(shardloss_config *config, sl_error *error) {
    const char *wanted = getenv("SHARDLOSS_DEVICE");
    if (config->queue || config->device.device_type || !wanted)
        return true;
    if (strcmp(wanted, "cuda") == 0)
        config->device = (DLDevice){kDLCUDA, SL_ANY_GPU};
    if (strncmp(wanted, "cuda:", strlen("cuda:")) != 0)
        return true;
    char *end = NULL;
    long ordinal = strtol(wanted + strlen("cuda:"), &end, 10);
    config->device = (DLDevice){kDLCUDA, (int)ordinal};
    return (!*end && end[-1] != ':' && ordinal >= 0 && ordinal <= INT32_MAX) ||
           sl_invalid(error, "SHARDLOSS_DEVICE=%s needs a GPU's number after the colon", wanted);
}

static bool check_named_device(DLDevice named, sl_error *error) {
    DLDeviceType type = named.device_type;
    return !type || type == kDLCPU || type == kDLOpenCL ||
           (type == kDLCUDA && named.device_id >= 0) ||
           sl_invalid(error, "the config's device {%d, %d} is neither OpenCL nor a CUDA GPU",
                      (int)type, named.device_id);
}

bool sl_device_open(sl_device *device, const shardloss_config *given, const sl_placement *placement,
                    sl_error *error) {
    shardloss_config config = *given;
    if (!check_named_device(config.device, error) || !read_cuda_variable(&config, error))
        return false;
    bool is_cuda = config.device.device_type == kDLCUDA;
    *device = (sl_device){.driver.calls = is_cuda ? &sl_cuda_backend : &sl_opencl_backend};
    if (!device->driver.calls->open(device, &config, placement, error))
        return false;
    device->timeout = config.timeout;
    if (!choose_shape(device, config.kernel_shape, error))
        return false;
    if (is_cuda && !device->gpu_shape)
        return sl_invalid(error, "CUDA runs only the gpu kernel shape");
    return choose_constants(device, error);
}

void sl_device_limit_threads(sl_device *device, int threads) {
    if (!device->is_gpu)
        device->threads =
            threads ? (int)sl_min(threads, device->most_threads) : device->most_threads;
}

void sl_device_close(sl_device *device) {
    sl_kernels_free(device);
    if (device->driver.calls)
        device->driver.calls->close(device);
    *device = (sl_device){0};
}

bool sl_device_set_queue(sl_device *device, void *queue, sl_error *error) {
    return queue == device->queue || device->driver.calls->set_queue(device, queue, error);
}

bool sl_device_finish(sl_device *device, sl_error *error) {
    return device->driver.calls->finish(device, error);
}

void sl_device_drain(sl_device *device) {
    device->driver.calls->drain(device, &(sl_error){0});
}

bool sl_device_may_wait(const sl_device *device, sl_error *error) {
    return !device->driver.calls->may_wait || device->driver.calls->may_wait(device, error);
}

#include "src/device/opencl/pocl.h"

#include <math.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "src/device/opencl/pocl_cache.h"
#include "src/device/opencl/signals.h"

enum { LONGEST_WAIT = 30 }; /* seconds: the holder of a lock may have been stopped */

static bool started, threads_chosen;

static void touch_devices(void) {
    enum { MOST = 16 };
    cl_platform_id platforms[MOST];
    cl_uint count = 0, devices = 0;
    if (sl_cl.clGetPlatformIDs(MOST, platforms, &count) != CL_SUCCESS)
        return;
    for (cl_uint i = 0; i < count && i < MOST; i++)
        (void)sl_cl.clGetDeviceIDs(platforms[i], CL_DEVICE_TYPE_ALL, 0, NULL, &devices);
}

static bool has_first_cores(int count) {
    cpu_set_t cores;
    bool all = sched_getaffinity(0, sizeof cores, &cores) == 0;
    for (int core = 0; all && core < count; core++)
        all = CPU_ISSET(core, &cores);
    return all;
}

/* The second is how Windows shows a GPU to Linux. */
static bool has_nvidia_gpu(void) {
    return access("/dev/nvidiactl", F_OK) == 0 || access("/dev/dxg", F_OK) == 0;
}

/* PoCL is configured by the environment alone, which it reads as it starts. The variables are
 * taken back afterwards, so that child processes do not inherit this rank's. */
static void start(int cores, bool uses_all) {
    char threads[16];
    (void)snprintf(threads, sizeof threads, "%d", cores);
    threads_chosen = getenv("POCL_MAX_PTHREAD_COUNT") || getenv("POCL_CPU_MAX_CU_COUNT");
    const char *cache = sl_pocl_choose_cache();
    struct {
        const char *name, *value;
        bool set;
    } defaults[] = {
        /* `basic` runs in the caller's thread, and launches several times faster. It exists only if
         * it is named, and a list of names hides the GPUs of PoCL's CUDA driver. */
        {"POCL_DEVICES", "basic pthread", !has_nvidia_gpu()},
        {"POCL_CACHE_DIR", cache, cache != NULL},
        {"POCL_MAX_PTHREAD_COUNT", threads, !threads_chosen},
        {"POCL_CPU_MAX_CU_COUNT", threads, !threads_chosen},
        /* Linux often wakes two workers on one core while the caller still runs on the other. This
         * binds worker i to core i, so it suits only a rank that has those to itself. */
        {"POCL_AFFINITY", "1", !threads_chosen && uses_all && has_first_cores(cores)},
        {"POCL_SIGFPE_HANDLER", "0", true},
    };
    const size_t count = sizeof defaults / sizeof *defaults;
    for (size_t i = 0; i < count; i++)
        defaults[i].set = defaults[i].set && !getenv(defaults[i].name) &&
                          setenv(defaults[i].name, defaults[i].value, 0) == 0;
    touch_devices();
    for (size_t i = 0; i < count; i++)
        if (defaults[i].set)
            unsetenv(defaults[i].name);
}

void sl_pocl_start(int cores, bool uses_all) {
    if (!started)
        start(cores, uses_all);
    started = true;
}

bool sl_pocl_threads_chosen(void) {
    return threads_chosen;
}

void sl_pocl_begin_build(const sl_device *device, uint64_t program_hash, sl_build_guard *guard) {
    sl_keep_handlers();
    guard->lock = device->is_pocl
                      ? sl_pocl_lock_cache(program_hash, fmin(device->timeout / 2, LONGEST_WAIT))
                      : -1;
}

void sl_pocl_end_build(const sl_device *device, const sl_build_guard *guard) {
    (void)device;
    if (guard->lock >= 0)
        close(guard->lock);
    sl_restore_handlers();
}

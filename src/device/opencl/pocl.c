#include "src/device/opencl/pocl.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <math.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum { LONGEST_WAIT = 30 }; /* seconds: the holder of a lock may have been stopped */

/* PoCL's settings and signal handlers belong to the process, so what guards them does too. */
static pthread_mutex_t process_lock = PTHREAD_MUTEX_INITIALIZER;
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

/* PoCL is configured by the environment alone, which it reads as it starts. The variables are
 * taken back afterwards, so that child processes do not inherit this rank's. */
static void start(int cores, bool uses_all) {
    char threads[16];
    (void)snprintf(threads, sizeof threads, "%d", cores);
    threads_chosen = getenv("POCL_MAX_PTHREAD_COUNT") || getenv("POCL_CPU_MAX_CU_COUNT");
    struct {
        const char *name, *value;
        bool set;
    } defaults[] = {
        /* `basic` runs in the caller's thread, and launches several times faster. */
        {"POCL_DEVICES", "basic pthread", true},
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

/* LLVM replaces the program's signal handlers as it starts and when it first writes a file. */
static void save_handlers(sl_build_guard *guard) {
    for (int number = 1; number <= SIGSYS; number++)
        sigaction(number, NULL, &guard->handlers[number]);
}

static void restore_handlers(const sl_build_guard *guard) {
    for (int number = 1; number <= SIGSYS; number++) {
        struct sigaction now;
        if (sigaction(number, NULL, &now) == 0 &&
            now.sa_handler != guard->handlers[number].sa_handler)
            sigaction(number, &guard->handlers[number], NULL);
    }
}

void sl_pocl_start(int cores, bool uses_all) {
    pthread_mutex_lock(&process_lock);
    if (!started) {
        sl_build_guard guard = {0};
        save_handlers(&guard);
        start(cores, uses_all);
        restore_handlers(&guard);
    }
    started = true;
    pthread_mutex_unlock(&process_lock);
}

bool sl_pocl_threads_chosen(void) {
    return threads_chosen;
}

/* The lock lies with PoCL's cache, which exists by now, so it covers all who share that. */
static int open_lock(void) {
    static const char *const places[][2] = {
        {"POCL_CACHE_DIR", ""}, {"XDG_CACHE_HOME", "/pocl"}, {"HOME", "/.cache/pocl"}};
    char path[PATH_MAX] = "/tmp/pocl/shardloss.lock";
    for (size_t i = 0; i < sizeof places / sizeof *places; i++) {
        const char *folder = getenv(places[i][0]);
        if (folder && *folder) {
            (void)snprintf(path, sizeof path, "%s%s/shardloss.lock", folder, places[i][1]);
            break;
        }
    }
    return open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, S_IRUSR | S_IWUSR);
}

/* Before 6.0, processes that fill one entry of PoCL's cache at the same time can fail. Each
 * program locks one byte of a file. Where that cannot be had in time, the build goes ahead. */
void sl_pocl_begin_build(const sl_device *device, uint64_t program_hash, sl_build_guard *guard) {
    if (!device->is_pocl)
        return;
    pthread_mutex_lock(&process_lock);
    guard->lock = open_lock();
    struct flock range = {.l_type = F_WRLCK, .l_start = (off_t)(program_hash >> 34), .l_len = 1};
    double deadline = sl_now() + fmin(device->timeout / 2, LONGEST_WAIT);
    while (guard->lock >= 0 && fcntl(guard->lock, F_SETLK, &range) != 0 &&
           (errno == EAGAIN || errno == EACCES) && sl_now() < deadline)
        nanosleep(&(struct timespec){.tv_nsec = 2000000}, NULL);
    save_handlers(guard);
}

void sl_pocl_end_build(const sl_device *device, const sl_build_guard *guard) {
    if (!device->is_pocl)
        return;
    restore_handlers(guard);
    if (guard->lock >= 0)
        close(guard->lock);
    pthread_mutex_unlock(&process_lock);
}

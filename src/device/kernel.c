/* Building, keeping and launching kernels. */
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/embedded.h"
#include "src/device/backend.h"

enum { MOST_GROUPS = 16384 }; /* enough to fill a large GPU many times over */

static bool host_has_bf16(void) {
#ifdef __x86_64__
    return __builtin_cpu_supports("avx512bf16");
#else
    return false;
#endif
}

/* The options, then the text after their terminator. The caller frees it. */
static char *join_source(const sl_device *device, const sl_kernel *kernel, sl_source *source) {
    enum { COMMON_OPTION_BYTES = 80 };
    const char *const *parts = kernel->program->sources;
    size_t option_bytes = COMMON_OPTION_BYTES + strlen(kernel->options), bytes = sizeof portable_h;
    for (int i = 0; parts[i]; i++)
        bytes += strlen(parts[i]);
    char *memory = malloc(option_bytes + bytes);
    if (!memory)
        return NULL;
    (void)snprintf(memory, option_bytes,
                   "-DGPU_SHAPE=%d -DGROUP=%d -DUNROLL=%d -DHOST_HAS_BF16=%d %s", device->gpu_shape,
                   device->group, device->unroll, device->is_pocl && host_has_bf16(),
                   kernel->options);
    *source = (sl_source){memory + option_bytes, memory};
    char *end = stpcpy(memory + option_bytes, portable_h);
    for (int i = 0; parts[i]; i++)
        end = stpcpy(end, parts[i]);
    return memory;
}

/* Leaves KERNEL-HASH.cl in the folder, with the options as a comment on its first line. */
static void dump_source(const char *folder, const char *kernel, sl_source source) {
    char path[PATH_MAX];
    (void)snprintf(path, sizeof path, "%s/%s-%016" PRIx64 ".cl", folder, kernel,
                   sl_hash(0, source.options, strlen(source.options)));
    FILE *file = fopen(path, "we");
    if (file) {
        (void)fprintf(file, "// %s\n%s", source.options, source.text);
        (void)fclose(file);
    }
}

void sl_report_build(const char *kernel, const char *cause, const char *log, sl_error *error) {
    if (log && getenv("SHARDLOSS_DEBUG"))
        (void)fputs(log, stderr);
    sl_set_error(error, SHARDLOSS_DEVICE_ERROR, "building the kernel %s failed (%s): %s", kernel,
                 cause, log ? log : "");
}

static bool build(sl_device *device, sl_kernel *kernel, sl_error *error) {
    sl_source source;
    char *memory = join_source(device, kernel, &source);
    if (!memory)
        return sl_fail(error, SHARDLOSS_OUT_OF_MEMORY, "cannot allocate host memory for a kernel");
    const char *folder = getenv("SHARDLOSS_DUMP_KERNELS");
    if (folder && *folder)
        dump_source(folder, kernel->program->kernel, source);
    double start = sl_now();
    bool ok = device->driver.calls->build(device, kernel, source, error);
    if (getenv("SHARDLOSS_DEBUG"))
        (void)fprintf(stderr, "shardloss: built %s in %.3f s: %s\n", kernel->program->kernel,
                      sl_now() - start, source.options);
    free(memory);
    return ok;
}

static void free_kernel(sl_device *device, sl_kernel *kernel) {
    device->driver.calls->free_kernel(device, kernel);
    free(kernel);
}

bool sl_kernel_get(sl_device *device, const sl_program *program, const char *options,
                   sl_kernel **kernel, sl_error *error) {
    void *module = NULL;
    for (*kernel = device->kernels; *kernel; *kernel = (*kernel)->next) {
        if ((*kernel)->program->sources != program->sources ||
            strcmp((*kernel)->options, options) != 0)
            continue;
        if ((*kernel)->program == program)
            return true;
        module = (*kernel)->module;
    }
    size_t option_bytes = strlen(options) + 1;
    sl_kernel *made = malloc(sizeof *made + option_bytes);
    if (!made)
        return sl_fail(error, SHARDLOSS_OUT_OF_MEMORY, "cannot allocate host memory for a kernel");
    *made = (sl_kernel){device->kernels, program, module, .owns_module = !module};
    memcpy(made->options, options, option_bytes);
    if (!build(device, made, error)) {
        free_kernel(device, made);
        return false;
    }
    *kernel = device->kernels = made;
    return true;
}

bool sl_kernel_launch(sl_device *device, const sl_kernel *kernel, const void *job,
                      const sl_memory *buffers, int64_t groups, sl_error *error) {
    /* PoCL's pool may be larger than this context's share: a group for each thread keeps to it. */
    int64_t most = device->is_gpu ? MOST_GROUPS : device->threads;
    return device->driver.calls->launch(device, (sl_kernel *)kernel, job, buffers,
                                        sl_max(1, sl_min(groups, most)), error);
}

void sl_kernels_free(sl_device *device) {
    while (device->kernels) {
        sl_kernel *next = device->kernels->next;
        free_kernel(device, device->kernels);
        device->kernels = next;
    }
}

/* Building, keeping and launching kernels. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "src/device/device.h"
#include "src/device/pocl.h"

enum {
    OPTION_BYTES = 192,
    MOST_JOB_BYTES = 1024, /* what OpenCL guarantees for a kernel's arguments */
    /* Enough to fill a large GPU many times over. */
    MOST_GROUPS = 16384
};

struct sl_kernel {
    sl_kernel *next;
    const sl_program *program;
    char options[OPTION_BYTES];
    cl_kernel handle;
};

static cl_int enqueue(const sl_device *device, cl_command_queue queue, const sl_kernel *kernel,
                      const void *job, const cl_mem *buffers, int64_t groups, cl_event *event) {
    cl_int code = clSetKernelArg(kernel->handle, 0, kernel->program->job_bytes, job);
    for (int i = 0; i < kernel->program->buffers && code == CL_SUCCESS; i++)
        code = clSetKernelArg(kernel->handle, i + 1, sizeof(cl_mem),
                              buffers && buffers[i] ? &buffers[i] : NULL);
    size_t local = (size_t)device->group, global = local * (size_t)groups;
    return code ? code
                : clEnqueueNDRangeKernel(queue, kernel->handle, 1, NULL, &global, &local, 0, NULL,
                                         event);
}

/* PoCL generates code at a kernel's first launch, which must happen under the build's lock. The
 * launch has a queue of its own, as the caller may be holding the context's back. */
static cl_int warm_up(const sl_device *device, const sl_kernel *kernel) {
    static const char no_job[MOST_JOB_BYTES];
    cl_int code = CL_SUCCESS;
    cl_command_queue queue = clCreateCommandQueue(device->context, device->id, 0, &code);
    if (code != CL_SUCCESS)
        return code;
    code = enqueue(device, queue, kernel, no_job, NULL, 1, NULL);
    if (code == CL_SUCCESS)
        code = clFinish(queue);
    clReleaseCommandQueue(queue);
    return code;
}

static bool build_failed(const sl_device *device, cl_program program, const char *kernel,
                         cl_int code, sl_error *error) {
    size_t bytes = 0;
    clGetProgramBuildInfo(program, device->id, CL_PROGRAM_BUILD_LOG, 0, NULL, &bytes);
    char *log = calloc(bytes + 1, 1);
    if (log)
        clGetProgramBuildInfo(program, device->id, CL_PROGRAM_BUILD_LOG, bytes, log, NULL);
    if (log && getenv("SHARDLOSS_DEBUG"))
        (void)fputs(log, stderr);
    sl_set_error(error, SHARDLOSS_DEVICE_ERROR,
                 "building the kernel %s failed (OpenCL error %d): %s", kernel, code,
                 log ? log : "");
    free(log);
    return false;
}

static bool compile(const sl_device *device, sl_kernel *kernel, const char *options,
                    sl_error *error) {
    const sl_program *source = kernel->program;
    cl_uint count = 0;
    while (source->sources[count])
        count++;
    cl_int code = CL_SUCCESS;
    cl_program program = clCreateProgramWithSource(device->context, count,
                                                   (const char **)source->sources, NULL, &code);
    if (!sl_opencl_ok(code, "creating a program", error))
        return false;
    code = clBuildProgram(program, 1, &device->id, options, NULL, NULL);
    bool ok = code == CL_SUCCESS || build_failed(device, program, source->kernel, code, error);
    if (ok)
        kernel->handle = clCreateKernel(program, source->kernel, &code);
    clReleaseProgram(program);
    return ok && sl_opencl_ok(code, "creating a kernel", error) &&
           (!device->is_pocl || sl_opencl_ok(warm_up(device, kernel), "launching a kernel", error));
}

static bool host_has_bf16(void) {
#ifdef __x86_64__
    return __builtin_cpu_supports("avx512bf16");
#else
    return false;
#endif
}

static bool build(const sl_device *device, sl_kernel *kernel, sl_error *error) {
    char options[2 * OPTION_BYTES];
    /* -w, because PoCL counts warnings on the process's stderr. */
    (void)snprintf(options, sizeof options,
                   "-cl-std=CL1.2 -w -DGPU_SHAPE=%d -DGROUP=%d -DUNROLL=%d -DHOST_HAS_BF16=%d %s",
                   device->gpu_shape, device->group, device->unroll,
                   device->is_pocl && host_has_bf16(), kernel->options);
    double start = sl_now();
    sl_build_guard guard = {0};
    sl_pocl_begin_build(device, sl_hash(0, options, strlen(options)), &guard);
    bool ok = compile(device, kernel, options, error);
    sl_pocl_end_build(device, &guard);
    if (getenv("SHARDLOSS_DEBUG"))
        (void)fprintf(stderr, "shardloss: built %s in %.3f s: %s\n", kernel->program->kernel,
                      sl_now() - start, options);
    return ok;
}

static void free_kernel(sl_kernel *kernel) {
    if (kernel->handle)
        clReleaseKernel(kernel->handle);
    free(kernel);
}

bool sl_kernel_get(sl_device *device, const sl_program *program, const char *options,
                   sl_kernel **kernel, sl_error *error) {
    for (*kernel = device->kernels; *kernel; *kernel = (*kernel)->next)
        if ((*kernel)->program == program && strcmp((*kernel)->options, options) == 0)
            return true;
    sl_kernel *made = calloc(1, sizeof *made);
    if (!made)
        return sl_fail(error, SHARDLOSS_OUT_OF_MEMORY, "cannot allocate host memory for a kernel");
    made->program = program;
    (void)snprintf(made->options, sizeof made->options, "%s", options);
    if (!build(device, made, error)) {
        free_kernel(made);
        return false;
    }
    made->next = device->kernels;
    *kernel = device->kernels = made;
    return true;
}

bool sl_kernel_launch(sl_device *device, const sl_kernel *kernel, const void *job,
                      const cl_mem *buffers, int64_t groups, cl_event *event, sl_error *error) {
    /* PoCL's pool may be larger than this context's share: a group for each thread keeps to it. */
    int64_t most = device->is_gpu ? MOST_GROUPS : device->threads;
    groups = sl_max(1, sl_min(groups, most));
    return sl_opencl_ok(enqueue(device, device->queue, kernel, job, buffers, groups, event),
                        "launching a kernel", error);
}

void sl_kernels_free(sl_device *device) {
    while (device->kernels) {
        sl_kernel *next = device->kernels->next;
        free_kernel(device->kernels);
        device->kernels = next;
    }
}

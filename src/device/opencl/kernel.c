/* Building and launching kernels in OpenCL. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "src/device/opencl/pocl.h"
#include "src/device/opencl/pocl_cache.h"
#include "src/device/opencl/state.h"

enum { MOST_JOB_BYTES = 1024 }; /* what OpenCL guarantees for a kernel's arguments */

/* Most buffers are NULL in every launch, and setting an argument takes time. */
static cl_int set_buffer(sl_kernel *kernel, int index, sl_memory buffer) {
    uint64_t bit = UINT64_C(1) << index;
    if (!buffer && (kernel->null_buffers & bit))
        return CL_SUCCESS;
    cl_int code = sl_cl.clSetKernelArg(kernel->function, index + 1, sizeof(cl_mem),
                                       buffer ? (const void *)&buffer : NULL);
    kernel->null_buffers =
        buffer || code ? kernel->null_buffers & ~bit : kernel->null_buffers | bit;
    return code;
}

static cl_int enqueue(const sl_device *device, cl_command_queue queue, sl_kernel *kernel,
                      const void *job, const sl_memory *buffers, int64_t groups) {
    cl_int code = sl_cl.clSetKernelArg(kernel->function, 0, kernel->program->job_bytes, job);
    for (int i = 0; i < kernel->program->buffers && code == CL_SUCCESS; i++)
        code = set_buffer(kernel, i, buffers ? buffers[i] : NULL);
    size_t local = (size_t)device->group, global = local * (size_t)groups;
    return code ? code
                : sl_cl.clEnqueueNDRangeKernel(queue, kernel->function, 1, NULL, &global, &local, 0,
                                               NULL, NULL);
}

bool sl_opencl_launch(sl_device *device, sl_kernel *kernel, const void *job,
                      const sl_memory *buffers, int64_t groups, sl_error *error) {
    return sl_opencl_ok(enqueue(device, sl_opencl_queue(device), kernel, job, buffers, groups),
                        "launching a kernel", error);
}

/* PoCL generates code at a kernel's first launch, which must happen under the build's lock. */
static bool warm_up(const sl_device *device, sl_kernel *kernel, sl_error *error) {
    static const char no_job[MOST_JOB_BYTES];
    cl_command_queue queue = (cl_command_queue)device->side_queue;
    cl_int code = enqueue(device, queue, kernel, no_job, NULL, 1);
    return sl_opencl_ok(code ? code : sl_cl.clFinish(queue), "launching a kernel", error);
}

static bool build_failed(cl_device_id id, const sl_kernel *kernel, cl_int code, sl_error *error) {
    size_t bytes = 0;
    sl_cl.clGetProgramBuildInfo(kernel->module, id, CL_PROGRAM_BUILD_LOG, 0, NULL, &bytes);
    char *log = calloc(bytes + 1, 1);
    if (log)
        sl_cl.clGetProgramBuildInfo(kernel->module, id, CL_PROGRAM_BUILD_LOG, bytes, log, NULL);
    char cause[32];
    (void)snprintf(cause, sizeof cause, "OpenCL error %d", code);
    sl_report_build(kernel->program->kernel, cause, log, error);
    free(log);
    return false;
}

static bool compile(const sl_device *device, sl_kernel *kernel, sl_source source, sl_error *error) {
    static const char common[] = "-cl-std=CL1.2 -w "; /* PoCL counts warnings on stderr */
    char options[sizeof common + strlen(source.options)];
    stpcpy(stpcpy(options, common), source.options);
    cl_device_id id = sl_opencl_of(device)->id;
    cl_int code = CL_SUCCESS;
    kernel->module =
        sl_cl.clCreateProgramWithSource(device->driver.context, 1, &source.text, NULL, &code);
    if (!sl_opencl_ok(code, "creating a program", error))
        return false;
    code = sl_cl.clBuildProgram(kernel->module, 1, &id, options, NULL, NULL);
    return code == CL_SUCCESS || build_failed(id, kernel, code, error);
}

static bool create_function(sl_kernel *kernel, sl_error *error) {
    cl_int code = CL_SUCCESS;
    kernel->function = sl_cl.clCreateKernel(kernel->module, kernel->program->kernel, &code);
    return sl_opencl_ok(code, "creating a kernel", error);
}

bool sl_opencl_build(sl_device *device, sl_kernel *kernel, sl_source source, sl_error *error) {
    sl_build_guard guard = {0};
    sl_pocl_begin_build(device, sl_hash(0, source.options, strlen(source.options)), &guard);
    sl_pocl_entry entry;
    bool ok = (!device->is_pocl ||
               sl_pocl_open_entry(device, kernel->program->kernel, source, &entry, error)) &&
              (!kernel->owns_module || compile(device, kernel, source, error)) &&
              create_function(kernel, error) &&
              (!device->is_pocl || warm_up(device, kernel, error));
    if (ok && device->is_pocl)
        sl_pocl_seal_entry(&entry);
    sl_pocl_end_build(device, &guard);
    return ok;
}

void sl_opencl_free_kernel(sl_device *device, sl_kernel *kernel) {
    (void)device;
    if (kernel->function)
        sl_cl.clReleaseKernel(kernel->function);
    if (kernel->module && kernel->owns_module)
        sl_cl.clReleaseProgram(kernel->module);
}

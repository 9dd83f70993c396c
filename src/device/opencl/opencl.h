/* The OpenCL back end. Outside this folder, only the matrix products include it. */
#ifndef SL_OPENCL_H
#define SL_OPENCL_H

#include <CL/cl.h>

#include "src/base/library.h"
#include "src/device/backend.h"

/* clang-format off */
#define SL_OPENCL_FUNCTIONS(F) \
    F(clBuildProgram) F(clCreateBuffer) F(clCreateCommandQueue) F(clCreateContext) \
    F(clCreateKernel) F(clCreateProgramWithSource) F(clCreateUserEvent) F(clEnqueueMapBuffer) \
    F(clEnqueueCopyBuffer) \
    F(clEnqueueMarkerWithWaitList) F(clEnqueueNDRangeKernel) F(clEnqueueReadBuffer) \
    F(clEnqueueUnmapMemObject) F(clEnqueueWriteBuffer) F(clFinish) F(clFlush) \
    F(clGetCommandQueueInfo) F(clGetDeviceIDs) F(clGetDeviceInfo) F(clGetEventInfo) \
    F(clGetMemObjectInfo) F(clGetPlatformIDs) F(clGetPlatformInfo) F(clGetProgramBuildInfo) \
    F(clReleaseCommandQueue) F(clReleaseContext) F(clReleaseEvent) F(clReleaseKernel) \
    F(clReleaseMemObject) F(clReleaseProgram) F(clRetainCommandQueue) F(clRetainContext) \
    F(clRetainEvent) F(clSetKernelArg) F(clSetUserEventStatus) F(clWaitForEvents)
/* clang-format on */

/* The loader's functions, once sl_opencl_load has succeeded. */
extern struct sl_opencl_functions { SL_OPENCL_FUNCTIONS(SL_FUNCTION_MEMBER) } sl_cl;

bool sl_opencl_load(sl_error *error);

/* False, with a message that names `what`, unless `code` is CL_SUCCESS. */
bool sl_opencl_ok(cl_int code, const char *what, sl_error *error);

static inline cl_command_queue sl_opencl_queue(const sl_device *device) {
    return (cl_command_queue)device->queue;
}

#endif

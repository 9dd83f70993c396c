#include "train/array.h"

#include <CL/cl.h>

/* OpenCL has no empty buffers. */
static size_t buffer_size(const struct array *array) {
    size_t bytes = layout_bytes(&array->block.layout);
    return bytes ? bytes : sizeof(float);
}

static bool create_on_device(struct array *array, struct failure *failure) {
    struct layout *layout = &array->block.layout;
    cl_context context = NULL;
    clGetCommandQueueInfo(array->queue, CL_QUEUE_CONTEXT, sizeof(cl_context), &context, NULL);
    cl_int error;
    cl_mem buffer = clCreateBuffer(context, CL_MEM_READ_WRITE, buffer_size(array), NULL, &error);
    array->block.tensor = host_tensor(buffer, TYPE_F32, layout->shape.ndim, layout->shape.length);
    array->block.tensor.device.device_type = kDLOpenCL;
    return error == CL_SUCCESS ||
           FAIL(failure, "cannot allocate %zu bytes on the device (OpenCL error %d)",
                buffer_size(array), error);
}

bool array_create(struct array *array, struct job *job, shardloss_context *context,
                  const struct shape *shape) {
    shardloss_info device = SHARDLOSS_INFO_INIT;
    shardloss_context_info(context, &device);
    struct layout layout = {.type = TYPE_F32, .shape = *shape};
    layout_pack(&layout, false);
    if (!device.shares_host_memory || device.kernel_shape == SHARDLOSS_SHAPE_GPU)
        *array = (struct array){.block.layout = layout, .queue = device.queue};
    return (array->queue ? create_on_device(array, &job->failure)
                         : block_prepare(&array->block, &layout, shape, &job->failure)) &&
           job_check(job, context, shardloss_zero(context, &array->block.tensor, NULL));
}

void array_free(struct array *array) {
    if (!array->queue)
        block_free(&array->block);
    else if (array->block.tensor.data)
        clReleaseMemObject(array->block.tensor.data);
}

float *array_map(struct array *array, struct failure *failure) {
    if (!array->queue)
        return array->block.tensor.data;
    cl_int error;
    float *values = clEnqueueMapBuffer(array->queue, array->block.tensor.data, CL_TRUE,
                                       CL_MAP_READ | CL_MAP_WRITE, 0, buffer_size(array), 0, NULL,
                                       NULL, &error);
    if (!values)
        failure_set(failure, 1, "cannot map a buffer of the device (OpenCL error %d)", error);
    return values;
}

/* The queue is in order, so later work on it waits for this. */
void array_unmap(struct array *array, float *values) {
    if (array->queue && values)
        clEnqueueUnmapMemObject(array->queue, array->block.tensor.data, values, 0, NULL, NULL);
}

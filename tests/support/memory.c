#include "memory.h"

#include <stdlib.h>
#include <string.h>

#include "cuda.h"

/* Tests change the variable, so it is read once. */
bool on_cuda(void) {
    static int answer = -1;
    const char *wanted = getenv("SHARDLOSS_DEVICE");
    if (answer < 0)
        answer = wanted && strncmp(wanted, "cuda", strlen("cuda")) == 0;
    return answer;
}

static shardloss_context *choose_device(shardloss_info *info) {
    shardloss_context *context = NULL;
    *info = (shardloss_info)SHARDLOSS_INFO_INIT;
    if (shardloss_context_create(NULL, &context) || shardloss_context_info(context, info))
        give_up(__FILE__, __LINE__, shardloss_message(context));
    return context;
}

DLDevice device_of_tensors(void) {
    static shardloss_info info;
    if (!on_cuda())
        return (DLDevice){kDLOpenCL, 0};
    if (!info.size)
        shardloss_context_destroy(choose_device(&info));
    return info.tensor_device;
}

cl_command_queue new_queue(cl_command_queue_properties properties) {
    if (on_cuda()) {
        CUstream stream = NULL;
        require(!CUDA(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING)));
        return (cl_command_queue)stream;
    }
    shardloss_info info;
    shardloss_context *chooser = choose_device(&info);
    cl_device_id device;
    require(
        !clGetCommandQueueInfo(info.queue, CL_QUEUE_DEVICE, sizeof(cl_device_id), &device, NULL));
    cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    require(context);
    cl_command_queue created = clCreateCommandQueue(context, device, properties, NULL);
    require(created);
    shardloss_context_destroy(chooser);
    return created;
}

/* The context goes only now: on Intel's runtime, a queue alone does not keep it usable. */
void release_queue(cl_command_queue queue) {
    cl_context context = NULL;
    if (on_cuda())
        require(!CUDA(cuStreamDestroy_v2((CUstream)queue)));
    else
        require(
            !clGetCommandQueueInfo(queue, CL_QUEUE_CONTEXT, sizeof(cl_context), &context, NULL) &&
            !clReleaseCommandQueue(queue) && !clReleaseContext(context));
}

cl_mem new_memory(cl_command_queue queue, size_t bytes) {
    if (on_cuda()) {
        CUdeviceptr address = 0;
        require(!CUDA(cuMemAlloc_v2(&address, bytes)));
        return (cl_mem)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr) */
    }
    cl_context context;
    require(!clGetCommandQueueInfo(queue, CL_QUEUE_CONTEXT, sizeof(cl_context), &context, NULL));
    cl_mem memory = clCreateBuffer(context, CL_MEM_READ_WRITE, bytes, NULL, NULL);
    require(memory);
    return memory;
}

void release_memory(cl_mem memory) {
    require(on_cuda() ? !CUDA(cuCtxSynchronize()) && !CUDA(cuMemFree_v2((uintptr_t)memory))
                      : !clReleaseMemObject(memory));
}

void write_memory(cl_command_queue queue, cl_mem memory, const void *host, size_t bytes) {
    require(on_cuda()
                ? !CUDA(cuMemcpyHtoDAsync_v2((uintptr_t)memory, host, bytes, (CUstream)queue))
                : !clEnqueueWriteBuffer(queue, memory, CL_FALSE, 0, bytes, host, 0, NULL, NULL));
}

void read_memory(cl_command_queue queue, cl_mem memory, void *host, size_t bytes) {
    require(on_cuda()
                ? !CUDA(cuMemcpyDtoHAsync_v2(host, (uintptr_t)memory, bytes, (CUstream)queue)) &&
                      !CUDA(cuStreamSynchronize((CUstream)queue))
                : !clEnqueueReadBuffer(queue, memory, CL_TRUE, 0, bytes, host, 0, NULL, NULL));
}

/* Memory and queues of the tests' own, in OpenCL, or in CUDA if SHARDLOSS_DEVICE says so. There a
 * cl_command_queue stands for a CUstream, and a cl_mem for an address. */
#ifndef TESTS_MEMORY_H
#define TESTS_MEMORY_H

#include <CL/cl.h>

#include "harness.h"

bool on_cuda(void);

/* Starts a test that makes OpenCL calls of its own, or intercepts the library's. */
#define SKIP_ON_CUDA()                                                                             \
    do {                                                                                           \
        if (on_cuda()) {                                                                           \
            skip_test();                                                                           \
            return;                                                                                \
        }                                                                                          \
    } while (0)

/* What a DLTensor in the memory of the library's chosen device says. */
DLDevice device_of_tensors(void);

/* On that device. Only OpenCL has properties. */
cl_command_queue new_queue(cl_command_queue_properties properties);
void release_queue(cl_command_queue queue);

cl_mem new_memory(cl_command_queue queue, size_t bytes);
void release_memory(cl_mem memory);

/* The write need not block, and the read does. */
void write_memory(cl_command_queue queue, cl_mem memory, const void *host, size_t bytes);
void read_memory(cl_command_queue queue, cl_mem memory, void *host, size_t bytes);

#endif

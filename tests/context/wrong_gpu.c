/* An OpenCL GPU is tried on a known problem. Here every device claims to be one. */
#include <dlfcn.h>
#include <stdlib.h>

#include "../support/contexts.h"

#define REAL(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))

static bool drops_launches;

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */
cl_int clGetDeviceInfo(cl_device_id id, cl_device_info name, size_t size, void *value,
                       size_t *used) {
    cl_int code = REAL(clGetDeviceInfo)(id, name, size, value, used);
    if (name == CL_DEVICE_TYPE)
        *(cl_device_type *)value = CL_DEVICE_TYPE_GPU;
    return code;
}

cl_int clEnqueueNDRangeKernel(cl_command_queue queue, cl_kernel kernel, cl_uint axes,
                              const size_t *offset, const size_t *global, const size_t *local,
                              cl_uint waits, const cl_event *wait_list, cl_event *event) {
    return drops_launches ? CL_SUCCESS
                          : REAL(clEnqueueNDRangeKernel)(queue, kernel, axes, offset, global, local,
                                                         waits, wait_list, event);
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */

static void a_right_one_is_used(void) {
    expect_true(info_of(scratch_context(config_of(PLAIN_CONTEXT))).is_gpu);
}

static void a_wrong_one_is_refused_by_every_rank(void) {
    shardloss_config config = config_of(PLAIN_CONTEXT);
    shardloss_context *context = NULL;
    drops_launches = world_rank() == world_ranks() - 1;
    shardloss_status status = shardloss_context_create(&config, &context);
    expect_common_failure(context, status, SHARDLOSS_DEVICE_ERROR, "known problem");
    shardloss_context_destroy(context);
    drops_launches = false;
}

int main(int argc, char **argv) {
    unsetenv("SHARDLOSS_DEVICE");
    setenv("SHARDLOSS_KERNEL_SHAPE", "gpu", 1);
    setenv("SHARDLOSS_TUNE", "GROUP=16", 1);
    /* The run on one rank fills PoCL's cache, which is not locked for a GPU. */
    const test tests[] = {TEST_AT(a_right_one_is_used, 1, 2),
                          TEST_AT(a_wrong_one_is_refused_by_every_rank, 1, 2)};
    return run_once(argc, argv, tests, COUNT(tests));
}

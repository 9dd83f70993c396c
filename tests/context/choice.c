/* Choosing among devices that this program makes up. It stands in for the OpenCL calls up to
 * clCreateContext, which notes the choice, takes the signal handlers as Intel's does, and fails. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../support/contexts.h"

enum { PLATFORMS = 3 };

typedef struct fake {
    int platform;
    cl_device_type type;
    cl_bool is_integrated;
} fake;

static const fake emulator = {0, CL_DEVICE_TYPE_ACCELERATOR, true};
static const fake cpu = {1, CL_DEVICE_TYPE_CPU, true}, integrated = {1, CL_DEVICE_TYPE_GPU, true};
static char platforms_made_up[PLATFORMS];
static const fake *machine, *chosen;
static size_t machine_size;
static bool saw_narrowed_list;

cl_int clGetPlatformIDs(cl_uint num_entries, cl_platform_id *platforms, cl_uint *num_platforms) {
    saw_narrowed_list |= getenv("POCL_DEVICES") != NULL;
    for (cl_uint i = 0; i < num_entries && i < PLATFORMS; i++)
        platforms[i] = (cl_platform_id)&platforms_made_up[i];
    *num_platforms = PLATFORMS;
    return CL_SUCCESS;
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name,readability-non-const-parameter)
 */
cl_int clGetPlatformInfo(cl_platform_id id, cl_platform_info name, size_t size, void *value,
                         size_t *used) {
    (void)id, (void)name, (void)used;
    (void)snprintf(value, size, "made up");
    return CL_SUCCESS;
}

cl_int clGetDeviceIDs(cl_platform_id platform, cl_device_type type, cl_uint room, cl_device_id *ids,
                      cl_uint *count) {
    (void)type;
    *count = 0;
    for (size_t i = 0; i < machine_size && *count < room; i++)
        if (&platforms_made_up[machine[i].platform] == (char *)platform)
            ids[(*count)++] = (cl_device_id)&machine[i];
    return *count ? CL_SUCCESS : CL_DEVICE_NOT_FOUND;
}

cl_int clGetDeviceInfo(cl_device_id id, cl_device_info name, size_t size, void *value,
                       size_t *used) {
    const fake *device = (const fake *)id;
    (void)size, (void)used;
    if (name == CL_DEVICE_PLATFORM)
        *(void **)value = &platforms_made_up[device->platform];
    else if (name == CL_DEVICE_TYPE)
        *(cl_device_type *)value = device->type;
    else if (name == CL_DEVICE_HOST_UNIFIED_MEMORY)
        *(cl_bool *)value = device->is_integrated;
    else
        return CL_INVALID_VALUE;
    return CL_SUCCESS;
}

cl_context clCreateContext(const cl_context_properties *properties, cl_uint count,
                           const cl_device_id *ids,
                           void (*notify)(const char *, const void *, size_t, void *), void *user,
                           cl_int *code) {
    (void)properties, (void)count, (void)notify, (void)user;
    chosen = (const fake *)*ids;
    (void)signal(SIGUSR1, SIG_IGN);
    *code = CL_DEVICE_NOT_AVAILABLE;
    return NULL;
}

/* The machine has an NVIDIA GPU. */
int access(const char *path, int mode) {
    return strcmp(path, "/dev/nvidiactl") == 0 ? 0 : faccessat(AT_FDCWD, path, mode, 0);
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name,readability-non-const-parameter) */

static ptrdiff_t choice_among(const fake *devices, size_t count) {
    shardloss_config config = config_of(PLAIN_CONTEXT);
    shardloss_context *context = NULL;
    machine = devices;
    machine_size = count;
    expect_true(shardloss_context_create(&config, &context) == SHARDLOSS_DEVICE_ERROR);
    shardloss_context_destroy(context);
    return chosen - devices;
}

#define CHOICE(...) choice_among((const fake[]){__VA_ARGS__}, COUNT(((const fake[]){__VA_ARGS__})))

static fake gpu_on(int platform) {
    return (fake){platform, CL_DEVICE_TYPE_GPU, false};
}

static void a_discrete_gpu_is_first_and_an_accelerator_last(void) {
    expect_true(CHOICE(emulator, cpu, integrated, gpu_on(2)) == 3);
    expect_true(CHOICE(emulator, cpu, integrated) == 2);
    expect_true(CHOICE(emulator, cpu) == 1);
    expect_true(CHOICE(emulator) == 0);
    set_for_this_test("SHARDLOSS_DEVICE", "cpu");
    expect_true(CHOICE(emulator, cpu, gpu_on(2)) == 1);
}

static void ranks_spread_over_one_platform(void) {
    expect_true(CHOICE(gpu_on(0), gpu_on(0), gpu_on(1), gpu_on(1)) == world_rank() % 2);
}

static void the_launchers_local_rank_counts_unless_it_is_inherited(void) {
    char reversed[16];
    (void)snprintf(reversed, sizeof reversed, "%d", world_ranks() - 1 - world_rank());
    set_for_this_test("OMPI_COMM_WORLD_LOCAL_RANK", NULL);
    set_for_this_test("SLURM_LOCALID", reversed);
    expect_true(CHOICE(gpu_on(0), gpu_on(0)) == (world_ranks() - 1 - world_rank()) % 2);
    set_for_this_test("SLURM_LOCALID", "0");
    expect_true(CHOICE(gpu_on(0), gpu_on(0)) == world_rank() % 2);
}

static volatile sig_atomic_t signals;

static void count_signal(int number) {
    (void)number;
    signals++;
}

static void the_program_keeps_its_signal_handlers(void) {
    (void)signal(SIGUSR1, count_signal);
    CHOICE(cpu);
    (void)raise(SIGUSR1);
    expect_true(signals == 1);
}

static void pocls_devices_are_not_narrowed_beside_a_gpu(void) {
    CHOICE(cpu);
    expect_true(!saw_narrowed_list);
}

int main(int argc, char **argv) {
    unsetenv("POCL_DEVICES");
    unsetenv("SHARDLOSS_DEVICE");
    const test tests[] = {TEST(a_discrete_gpu_is_first_and_an_accelerator_last),
                          TEST(ranks_spread_over_one_platform),
                          TEST(the_launchers_local_rank_counts_unless_it_is_inherited),
                          TEST(the_program_keeps_its_signal_handlers),
                          TEST(pocls_devices_are_not_narrowed_beside_a_gpu)};
    return run_once(argc, argv, tests, COUNT(tests));
}

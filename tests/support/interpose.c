#include "interpose.h"

#include <errno.h>
#include <stdbool.h>
#include <string.h>

#include <CL/cl.h>
#include <mpi.h>

static call_counts counts;
static struct {
    bool armed;
    call_kind kind;
    int64_t spared, failed;
    void (*action)(void);
} trap;

call_counts take_counts(void) {
    call_counts taken = counts;
    counts = (call_counts){0};
    return taken;
}

void before_call(call_kind kind, int64_t spared, void (*action)(void)) {
    trap.armed = true;
    trap.kind = kind;
    trap.spared = spared;
    trap.failed = 0;
    trap.action = action;
}

void start_failing(call_kind kind, int64_t spared) {
    before_call(kind, spared, NULL);
}

int64_t stop_failing(void) {
    trap.armed = false;
    return trap.failed;
}

static bool allowed(call_kind kind, size_t bytes) {
    counts.calls[kind]++;
    counts.bytes += (int64_t)bytes;
    if (!trap.armed || trap.kind != kind || trap.spared-- > 0)
        return true;
    if (trap.action) {
        trap.armed = false;
        trap.action();
        return true;
    }
    trap.failed++;
    return false;
}

/* Defines what the linker's --wrap puts in place of `name`, with real_name as the original. */
#define WRAP(type, name, ...)                                                                      \
    type real_##name(__VA_ARGS__) __asm__("__real_" #name);                                        \
    type wrap_##name(__VA_ARGS__) __asm__("__wrap_" #name);                                        \
    type wrap_##name(__VA_ARGS__)

WRAP(void *, malloc, size_t size) {
    return allowed(HOST_ALLOCATION, size) ? real_malloc(size) : NULL;
}

WRAP(void *, calloc, size_t count, size_t size) {
    return allowed(HOST_ALLOCATION, count * size) ? real_calloc(count, size) : NULL;
}

WRAP(void *, realloc, void *memory, size_t size) {
    return allowed(HOST_ALLOCATION, size) ? real_realloc(memory, size) : NULL;
}

WRAP(void *, aligned_alloc, size_t alignment, size_t size) {
    return allowed(HOST_ALLOCATION, size) ? real_aligned_alloc(alignment, size) : NULL;
}

WRAP(int, posix_memalign, void **memory, size_t alignment, size_t size) {
    return allowed(HOST_ALLOCATION, size) ? real_posix_memalign(memory, alignment, size) : ENOMEM;
}

static cl_mem create_buffer(cl_context context, cl_mem_flags flags, size_t size, void *host,
                            cl_int *error) {
    if ((flags & CL_MEM_USE_HOST_PTR) || allowed(DEVICE_ALLOCATION, size))
        return clCreateBuffer(context, flags, size, host, error);
    if (error)
        *error = CL_MEM_OBJECT_ALLOCATION_FAILURE;
    return NULL;
}

static cl_int find_devices(cl_platform_id platform, cl_device_type type, cl_uint room,
                           cl_device_id *devices, cl_uint *count) {
    return allowed(DEVICE_SEARCH, 0) ? clGetDeviceIDs(platform, type, room, devices, count)
                                     : CL_DEVICE_NOT_FOUND;
}

static cl_int build_program(cl_program program, cl_uint count, const cl_device_id *devices,
                            const char *options, void (*notify)(cl_program, void *), void *user) {
    return allowed(KERNEL_BUILD, 0) ? clBuildProgram(program, count, devices, options, notify, user)
                                    : CL_BUILD_PROGRAM_FAILURE;
}

static cl_int launch_kernel(cl_command_queue queue, cl_kernel kernel, cl_uint axes,
                            const size_t *offset, const size_t *global, const size_t *local,
                            cl_uint waits, const cl_event *wait_list, cl_event *event) {
    return allowed(KERNEL_LAUNCH, 0) ? clEnqueueNDRangeKernel(queue, kernel, axes, offset, global,
                                                              local, waits, wait_list, event)
                                     : CL_OUT_OF_RESOURCES;
}

atomic_bool commands_fail;

static cl_int event_info(cl_event event, cl_event_info name, size_t size, void *value,
                         size_t *used) {
    cl_int code = clGetEventInfo(event, name, size, value, used);
    if (commands_fail && *(cl_int *)value == CL_COMPLETE)
        *(cl_int *)value = CL_OUT_OF_RESOURCES;
    return code;
}

uint64_t faked_buffer_limit;

static cl_int device_info(cl_device_id id, cl_device_info name, size_t size, void *value,
                          size_t *used) {
    cl_int code = clGetDeviceInfo(id, name, size, value, used);
    if (faked_buffer_limit && name == CL_DEVICE_MAX_MEM_ALLOC_SIZE)
        *(cl_ulong *)value = faked_buffer_limit;
    return code;
}

/* The library looks its driver's functions up by name. */
WRAP(void *, dlsym, void *library, const char *name) {
    const struct {
        const char *name;
        void *function;
    } replaced[] = {{"clCreateBuffer", (void *)create_buffer},
                    {"clGetDeviceIDs", (void *)find_devices},
                    {"clGetDeviceInfo", (void *)device_info},
                    {"clBuildProgram", (void *)build_program},
                    {"clEnqueueNDRangeKernel", (void *)launch_kernel},
                    {"clGetEventInfo", (void *)event_info}};
    for (size_t i = 0; i < sizeof replaced / sizeof *replaced; i++)
        if (strcmp(name, replaced[i].name) == 0)
            return replaced[i].function;
    return real_dlsym(library, name);
}

/* NOLINTBEGIN(bugprone-macro-parentheses): these are lists of parameters and arguments. */
#define PROFILE(kind, name, parameters, arguments)                                                 \
    int name parameters {                                                                          \
        return allowed(kind, 0) ? P##name arguments : MPI_ERR_OTHER;                               \
    }
/* NOLINTEND(bugprone-macro-parentheses) */

#define REDUCE_PARAMETERS                                                                          \
    const void *sendbuf, void *recvbuf, int count, MPI_Datatype datatype, MPI_Op op, MPI_Comm comm
#define REDUCE_ARGUMENTS sendbuf, recvbuf, count, datatype, op, comm
#define GATHER_PARAMETERS                                                                          \
    const void *sendbuf, int sendcount, MPI_Datatype sendtype, void *recvbuf, int recvcount,       \
        MPI_Datatype recvtype, MPI_Comm comm
#define GATHER_ARGUMENTS sendbuf, sendcount, sendtype, recvbuf, recvcount, recvtype, comm
#define BCAST_PARAMETERS void *buffer, int count, MPI_Datatype datatype, int root, MPI_Comm comm
#define BCAST_ARGUMENTS buffer, count, datatype, root, comm

PROFILE(ALLREDUCE, MPI_Allreduce, (REDUCE_PARAMETERS), (REDUCE_ARGUMENTS))
PROFILE(ALLREDUCE, MPI_Iallreduce, (REDUCE_PARAMETERS, MPI_Request *request),
        (REDUCE_ARGUMENTS, request))
PROFILE(OTHER_COLLECTIVE, MPI_Allgather, (GATHER_PARAMETERS), (GATHER_ARGUMENTS))
PROFILE(OTHER_COLLECTIVE, MPI_Iallgather, (GATHER_PARAMETERS, MPI_Request *request),
        (GATHER_ARGUMENTS, request))
PROFILE(OTHER_COLLECTIVE, MPI_Bcast, (BCAST_PARAMETERS), (BCAST_ARGUMENTS))
PROFILE(OTHER_COLLECTIVE, MPI_Ibcast, (BCAST_PARAMETERS, MPI_Request *request),
        (BCAST_ARGUMENTS, request))
PROFILE(OTHER_COLLECTIVE, MPI_Barrier, (MPI_Comm comm), (comm))
PROFILE(OTHER_COLLECTIVE, MPI_Ibarrier, (MPI_Comm comm, MPI_Request *request), (comm, request))

/* On a slow link every rank sends to every other. The send to the next one stands for them all. */
int MPI_Isend(const void *buf, int count, MPI_Datatype datatype, int dest, int tag, MPI_Comm comm,
              MPI_Request *request) {
    int rank, ranks;
    PMPI_Comm_rank(comm, &rank);
    PMPI_Comm_size(comm, &ranks);
    if (dest == (rank + 1) % ranks && !allowed(OTHER_COLLECTIVE, 0))
        return MPI_ERR_OTHER;
    return PMPI_Isend(buf, count, datatype, dest, tag, comm, request);
}

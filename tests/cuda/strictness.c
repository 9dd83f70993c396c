/* The stand-in refuses what it says that it refuses. Otherwise a pass on it would mean little. */
#include <dlfcn.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../support/cuda.h"
#include "../support/memory.h"

enum { THREADS = 64 };

/* Each thread takes its mirror image's number through shared memory, then its neighbour's. */
static const char source[] =
    "extern \"C\" __global__ __launch_bounds__(64) void swap(int has_barrier, int *out) {\n"
    "    __shared__ int held[64];\n"
    "    held[threadIdx.x] = threadIdx.x;\n"
    "    if (has_barrier) __syncthreads();\n"
    "    out[threadIdx.x] = __shfl_xor_sync(~0u, held[63 - threadIdx.x], 1);\n"
    "}\n";

static CUfunction swap_kernel(void) {
    static CUfunction function;
    if (function)
        return function;
    void *library = dlopen("libnvrtc.so.13", RTLD_NOW);
#define NVRTC(name) ((__typeof__(name) *)dlsym(library, #name))
    nvrtcProgram program = NULL;
    size_t bytes = 0;
    CUmodule module = NULL;
    require(library && !NVRTC(nvrtcCreateProgram)(&program, source, "", 0, NULL, NULL) &&
            !NVRTC(nvrtcCompileProgram)(program, 0, NULL) &&
            !NVRTC(nvrtcGetCUBINSize)(program, &bytes));
    char *image = scratch(bytes, 1);
    require(!NVRTC(nvrtcGetCUBIN)(program, image) && !NVRTC(nvrtcDestroyProgram)(&program) &&
            !CUDA(cuModuleLoadData(&module, image)) &&
            !CUDA(cuModuleGetFunction(&function, module, "swap")));
    return function;
}

static CUresult launch(unsigned blocks, unsigned threads, int has_barrier, cl_mem out) {
    CUfunction function = swap_kernel();
    return CUDA(cuLaunchKernel(function, blocks, 1, 1, threads, 1, 1, 0, NULL,
                               (void *[]){&has_barrier, &out}, NULL));
}

static bool swaps_rightly(int has_barrier) {
    int got[THREADS], wrong = 0;
    cl_mem out = new_memory(NULL, sizeof got);
    require(!launch(1, THREADS, has_barrier, out));
    read_memory(NULL, out, got, sizeof got);
    release_memory(out);
    for (int i = 0; i < THREADS; i++)
        wrong += got[i] != THREADS - 1 - (i ^ 1);
    return wrong == 0;
}

static void a_missing_barrier_gives_a_wrong_result(void) {
    expect_true(swaps_rightly(true));
    expect_true(!swaps_rightly(false));
}

static void launches_have_limits(void) {
    expect_true(launch(0, THREADS, true, NULL) == CUDA_ERROR_INVALID_VALUE);
    expect_true(launch(1U << 31, THREADS, true, NULL) == CUDA_ERROR_INVALID_VALUE);
    expect_true(launch(1, 2 * THREADS, true, NULL) == CUDA_ERROR_INVALID_VALUE);
}

static void calls_need_a_context(void) {
    CUdeviceptr address = 0;
    expect_true(cuda()->cuMemAlloc_v2(&address, 1) == CUDA_ERROR_INVALID_CONTEXT);
    expect_true(cuda()->cuStreamSynchronize(NULL) == CUDA_ERROR_INVALID_CONTEXT);
}

static bool faults(void (*action)(cl_mem), cl_mem memory) {
    int status = 0;
    pid_t child = fork();
    if (child == 0) {
        setrlimit(RLIMIT_CORE, &(struct rlimit){0});
        action(memory);
        _exit(0);
    }
    waitpid(child, &status, 0);
    return WIFSIGNALED(status) && WTERMSIG(status) == SIGSEGV;
}

static void touch(cl_mem memory) {
    *(volatile char *)memory = 0;
}

static void free_under_a_launch(cl_mem memory) {
    launch(1, THREADS, true, memory);
    CUDA(cuMemFree_v2((uintptr_t)memory));
    CUDA(cuCtxSynchronize());
}

static void device_memory_is_out_of_reach_and_work_runs_late(void) {
    cl_mem memory = new_memory(NULL, THREADS * sizeof(int));
    swap_kernel();
    expect_true(faults(touch, memory));
    expect_true(faults(free_under_a_launch, memory));
    release_memory(memory);
}

static void capture_forbids_waits_and_allocations(void) {
    CUstream stream = (CUstream)new_queue(0);
    CUdeviceptr address = 0;
    CUgraph graph = NULL;
    for (int kind = 0; kind < 3; kind++) {
        require(!CUDA(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_GLOBAL)));
        CUresult code = kind == 0   ? CUDA(cuStreamSynchronize(stream))
                        : kind == 1 ? CUDA(cuCtxSynchronize())
                                    : CUDA(cuMemAlloc_v2(&address, 1));
        expect_true(code == CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
        expect_true(CUDA(cuStreamEndCapture(stream, &graph)) ==
                    CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    }
    release_queue((cl_command_queue)stream);
}

int main(int argc, char **argv) {
    const test tests[] = {TEST(a_missing_barrier_gives_a_wrong_result), TEST(launches_have_limits),
                          TEST(calls_need_a_context),
                          TEST(device_memory_is_out_of_reach_and_work_runs_late),
                          TEST(capture_forbids_waits_and_allocations)};
    return run_once(argc, argv, tests, COUNT(tests));
}

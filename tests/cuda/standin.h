/* A stand-in for NVIDIA's driver and NVRTC, which runs the library's CUDA source on the host.
 *
 * It is as strict as CUDA's rules allow. The host cannot touch device memory. Queued work runs only
 * when something waits for it. A call fails with no current context, past a launch limit, or where
 * graph capture forbids it. A pass on it is not a run on a GPU.
 *
 * tests/cuda/on-standin runs a command on it. This header is what it adds to the driver. */
#ifndef TESTS_STANDIN_H
#define TESTS_STANDIN_H

#include <stdint.h>

#include "src/device/cuda/declarations.h"

/* What the tests use of the driver, beyond what the library does. */
/* clang-format off */
#define TEST_CONSTANTS(C) \
    C(CUDA_ERROR_INVALID_VALUE, 1) \
    C(CUDA_ERROR_NOT_INITIALIZED, 3) \
    C(CUDA_ERROR_INVALID_DEVICE, 101) \
    C(CUDA_ERROR_INVALID_IMAGE, 200) \
    C(CUDA_ERROR_NO_BINARY_FOR_GPU, 209) \
    C(CUDA_ERROR_INVALID_HANDLE, 400) \
    C(CUDA_ERROR_ILLEGAL_STATE, 401) \
    C(CUDA_ERROR_NOT_FOUND, 500) \
    C(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, 900) \
    C(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, 901) \
    C(CUDA_ERROR_CAPTURED_EVENT, 907) \
    C(CU_STREAM_CAPTURE_STATUS_ACTIVE, 1) \
    C(CU_STREAM_CAPTURE_STATUS_INVALIDATED, 2) \
    C(CU_STREAM_CAPTURE_MODE_GLOBAL, 0) \
    C(NVRTC_ERROR_COMPILATION, 6)

#define TEST_FUNCTIONS(F) \
    F(cuCtxGetCurrent) F(cuStreamBeginCapture_v2) F(cuStreamEndCapture) \
    F(cuGraphInstantiateWithFlags) F(cuGraphLaunch) F(cuGraphExecDestroy) F(cuGraphDestroy)
/* clang-format on */

#ifndef CUDA_VERSION
enum { TEST_CONSTANTS(SL_CUDA_CONSTANT) };
#endif

typedef struct CUgraph_st *CUgraph;
typedef struct CUgraphExec_st *CUgraphExec;

CUresult cuCtxGetCurrent(CUcontext *context);
CUresult cuStreamBeginCapture_v2(CUstream stream, unsigned mode);
CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph);
CUresult cuGraphInstantiateWithFlags(CUgraphExec *ready, CUgraph graph, unsigned long long flags);
CUresult cuGraphLaunch(CUgraphExec ready, CUstream stream);
CUresult cuGraphExecDestroy(CUgraphExec ready);
CUresult cuGraphDestroy(CUgraph graph);

typedef struct standin_counts {
    int64_t waits; /* calls that may block until queued work is done */
    int64_t allocations, launches, copies_to_host;
    int64_t live_allocations; /* not reset */
} standin_counts;

/* Since it was last called. */
standin_counts standin_take_counts(void);

/* For stand-ins of other libraries: enqueues `run` on a copy of the argument, as a kernel would be.
 * `run` may use device memory through standin_reach. */
void standin_enqueue(CUstream stream, void (*run)(void *copy), const void *argument, size_t bytes);
void *standin_reach(CUdeviceptr address);

#endif

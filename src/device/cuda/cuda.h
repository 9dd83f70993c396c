/* The CUDA back end. Outside this folder, only the matrix products include it. */
#ifndef SL_CUDA_H
#define SL_CUDA_H

#include "src/base/library.h"
#include "src/device/backend.h"
#include "src/device/cuda/declarations.h"

/* The driver's functions, once sl_cuda_load has succeeded. */
extern struct sl_driver_functions { SL_DRIVER_FUNCTIONS(SL_FUNCTION_MEMBER) } sl_cu;

bool sl_cuda_load(sl_error *error);

/* The driver's major version of CUDA. */
int sl_cuda_generation(void);

/* Opens one of the toolkit's libraries, given its names in order of preference, which NULL ends.
 * It takes one that the process has loaded, or else looks on the loader's path, and then under
 * $CUDA_HOME or /usr/local/cuda. NULL if there is none. */
void *sl_cuda_open_library(const char *const *names);

/* False, with a message that names `what`, unless `code` is CUDA_SUCCESS. */
bool sl_cuda_ok(CUresult code, const char *what, sl_error *error);

/* The calling thread may have no context, or another GPU's, so every driver call stands between a
 * push and a pop. There, allocating and querying do not spoil a graph capture in progress. */
CUresult sl_cuda_push(CUcontext context);
CUresult sl_cuda_pop(CUresult passed_on);

#define SL_IN_CONTEXT(driver, call)                                                                \
    (sl_cuda_push((driver).context) ? CUDA_ERROR_INVALID_CONTEXT : sl_cuda_pop(call))

/* The same around calls of another library. */
static inline bool sl_cuda_enter(const sl_device *device, sl_error *error) {
    return sl_cuda_ok(sl_cuda_push(device->driver.context), "binding the GPU", error);
}

static inline void sl_cuda_leave(void) {
    sl_cuda_pop(CUDA_SUCCESS);
}

static inline CUstream sl_cuda_stream(const sl_device *device) {
    return (CUstream)device->queue;
}

static inline CUdeviceptr sl_cuda_address(sl_place place) {
    return (CUdeviceptr)(uintptr_t)place.memory + place.offset;
}

#endif

/* What PoCL needs in order to be fast, quiet and safe with no variable set by the user. */
#ifndef SL_POCL_H
#define SL_POCL_H

#include "src/device/opencl/opencl.h"

/* Starts the OpenCL platforms, once a process, with defaults that suit `cores` cores. `uses_all`
 * says that this rank wants a thread on each. Call it under sl_keep_handlers. */
void sl_pocl_start(int cores, bool uses_all);

/* Whether the user chose PoCL's thread count. */
bool sl_pocl_threads_chosen(void);

/* Brackets the build and first launch of one program, on any driver. */
typedef struct sl_build_guard {
    int lock;
} sl_build_guard;

void sl_pocl_begin_build(const sl_device *device, uint64_t program_hash, sl_build_guard *guard);
void sl_pocl_end_build(const sl_device *device, const sl_build_guard *guard);

#endif

/* PoCL keeps compiled kernels in a folder, and ends the process if it cannot write, link or load
 * one. These find that out first. Call them between sl_keep_handlers and sl_restore_handlers. */
#ifndef SL_POCL_CACHE_H
#define SL_POCL_CACHE_H

#include "src/device/opencl/opencl.h"

/* Once, before PoCL starts. Returns a folder that it must be told to use, or NULL. */
const char *sl_pocl_choose_cache(void);

/* False, with an error that names the folder, if PoCL cannot work in it. */
bool sl_pocl_check_cache(sl_error *error);

/* Locks one program's part of the cache until the returned file, if not -1, is closed. */
int sl_pocl_lock_cache(uint64_t program_hash, double seconds);

/* One kernel on its way through the cache. */
typedef struct sl_pocl_entry {
    const char *kernel;
    uint64_t key;
    unsigned long long loads; /* of shared objects by this process, before it */
} sl_pocl_entry;

/* Before the build. It removes files that were damaged since the kernel was last used. */
bool sl_pocl_open_entry(const sl_device *device, const char *kernel, sl_source source,
                        sl_pocl_entry *entry, sl_error *error);

/* After the kernel's first launch. It notes which files that used, and their checksums. */
void sl_pocl_seal_entry(const sl_pocl_entry *entry);

#endif

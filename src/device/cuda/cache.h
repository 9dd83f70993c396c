/* Compiled kernels on disk. An entry appears whole or not at all, and carries a checksum, so any
 * number of processes may share the cache. Without a writable one, kernels are only built anew. */
#ifndef SL_CUDA_CACHE_H
#define SL_CUDA_CACHE_H

#include "src/base/basics.h"

typedef struct sl_cache_key {
    uint64_t words[2];
} sl_cache_key;

/* False if the entry is missing or damaged. */
bool sl_cache_read(sl_cache_key key, sl_scratch *image);
void sl_cache_write(sl_cache_key key, const void *image, size_t bytes);

#endif

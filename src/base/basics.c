#include "src/base/basics.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

double sl_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static uint64_t mix(uint64_t word) {
    word = (word ^ (word >> 32)) * UINT64_C(0xd6e8feb86659fd93);
    word = (word ^ (word >> 32)) * UINT64_C(0xd6e8feb86659fd93);
    return word ^ (word >> 32);
}

/* A sum of independent terms, each keyed by its position, so that the multiplications overlap. */
uint64_t sl_hash(uint64_t seed, const void *data, size_t bytes) {
    const char *next = data;
    uint64_t key = mix(seed + bytes), sum = key, word = 0;
    for (; bytes >= sizeof word; bytes -= sizeof word, next += sizeof word) {
        memcpy(&word, next, sizeof word);
        key += UINT64_C(0x9e3779b97f4a7c15);
        sum += mix(word ^ key);
    }
    word = 0;
    if (bytes)
        memcpy(&word, next, bytes);
    return mix(sum + mix(word ^ ~key));
}

bool sl_scratch_reserve(sl_scratch *scratch, size_t bytes, sl_error *error) {
    enum { ALIGNMENT = 128 }; /* what OpenCL devices ask of a host pointer */
    if (scratch->data && bytes <= scratch->bytes)
        return true;
    sl_scratch_free(scratch);
    size_t rounded = (bytes / ALIGNMENT + 1) * ALIGNMENT;
    scratch->data = aligned_alloc(ALIGNMENT, rounded);
    if (!scratch->data)
        return sl_fail(error, SHARDLOSS_OUT_OF_MEMORY, "cannot allocate %zu bytes of host memory",
                       bytes);
    scratch->bytes = rounded;
    return true;
}

void sl_scratch_free(sl_scratch *scratch) {
    free(scratch->data);
    *scratch = (sl_scratch){0};
}

bool sl_read_struct(void *defaults, size_t bytes, const void *given, const char *name,
                    sl_error *error) {
    if (!given)
        return true;
    size_t size = *(const size_t *)given;
    if (size > bytes)
        return sl_invalid(error,
                          "%s has size %zu, above this library's %zu: start from its _INIT macro, "
                          "and use headers that are no newer than the library",
                          name, size, bytes);
    if (size <= sizeof size || size % sizeof size)
        return sl_invalid(error, "%s has size %zu: start from its _INIT macro", name, size);
    memcpy(defaults, given, size);
    return true;
}

void sl_write_struct(void *given, const void *values) {
    size_t size = *(const size_t *)given;
    memcpy((char *)given + sizeof size, (const char *)values + sizeof size, size - sizeof size);
}

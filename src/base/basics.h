/* Small helpers that every layer uses. */
#ifndef SL_BASICS_H
#define SL_BASICS_H

#include <stddef.h>
#include <stdint.h>

#include "src/base/error.h"

/* Compiles a function once for each width of vectors. */
#ifdef __x86_64__
#define SL_FOR_EACH_PROCESSOR __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define SL_FOR_EACH_PROCESSOR
#endif

static inline int64_t sl_min(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static inline int64_t sl_max(int64_t a, int64_t b) {
    return a > b ? a : b;
}

static inline int64_t sl_divide_up(int64_t a, int64_t b) {
    return (a + b - 1) / b;
}

static inline int64_t sl_round_up(int64_t a, int64_t b) {
    return sl_divide_up(a, b) * b;
}

/* Seconds on a monotonic clock. */
double sl_now(void);

/* Tells accidents apart; it is not cryptographic. */
uint64_t sl_hash(uint64_t seed, const void *data, size_t bytes);

/* Host memory that grows and is reused. Growing does not keep the contents. */
typedef struct sl_scratch {
    void *data;
    size_t bytes;
} sl_scratch;

bool sl_scratch_reserve(sl_scratch *scratch, size_t bytes, sl_error *error);
void sl_scratch_free(sl_scratch *scratch);

/* Copies a caller's sized struct over `defaults`, which has `bytes` bytes. The fields that an older
 * header lacks keep their defaults, as all do for NULL. So a field that is added to such a struct
 * must start at or after the old struct's size, never in its padding. */
bool sl_read_struct(void *defaults, size_t bytes, const void *given, const char *name,
                    sl_error *error);

/* Writes as many fields as the caller's struct has. It must have passed sl_read_struct. */
void sl_write_struct(void *given, const void *values);

#endif

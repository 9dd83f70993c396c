/* Small helpers that every layer uses. */
#ifndef SL_BASICS_H
#define SL_BASICS_H

#include <stddef.h>
#include <stdint.h>

#include "src/base/error.h"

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

/* The value of an f16's bits, or a bf16's. Branch-free, so that loops over it vectorise. */
static inline float sl_widen_half(uint16_t bits, bool is_bf16) {
    union {
        uint32_t bits;
        float value;
    } wide = {(uint32_t)bits << 16}, size = {(uint32_t)(bits & 0x7fff) << 13};
    if (is_bf16)
        return wide.value;
    /* Normal numbers move their exponent; subnormal ones are multiples of 2^-24. */
    size.bits += (bits & 0x7c00) == 0x7c00 ? 0x70000000 : 0x38000000;
    size.value = bits & 0x7c00 ? size.value : (float)(bits & 0x3ff) * 0x1p-24F;
    size.bits |= wide.bits & 0x80000000;
    return size.value;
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

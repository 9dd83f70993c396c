/* Seeded random numbers. Each is a function of a seed and an index, so any rank can make any part
 * of a batch, and every rank count sees the same one. */
#ifndef JOBS_CLI_RANDOM_H
#define JOBS_CLI_RANDOM_H

#include "files/numbers.h"

/* SplitMix64's finaliser. */
static inline uint64_t random_mix(uint64_t x) {
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
    x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
    return x ^ (x >> 31);
}

/* The result also serves as the seed of an independent stream. */
static inline uint64_t random_bits(uint64_t seed, uint64_t index) {
    return random_mix(random_mix(seed) + (index + 1) * 0x9e3779b97f4a7c15);
}

/* In [0, 1). */
static inline float random_uniform(uint64_t seed, uint64_t index) {
    return (float)(int32_t)(random_bits(seed, index) >> 40) * 0x1p-24F;
}

/* Mean 0, variance 1, and nearly normal: the sum of four uniform numbers. */
static inline float random_normal(uint64_t seed, uint64_t index) {
    uint64_t bits = random_bits(seed, index);
    int32_t sum = (bits & 0xffff) + (bits >> 16 & 0xffff) + (bits >> 32 & 0xffff) + (bits >> 48);
    return (float)(sum - 2 * 0xffff) * (1.7320508F / 0x10000);
}

/* Classes [start, start + count) of one row of `vocab` logits, packed: noise with a few high
 * peaks, as a trained model gives. */
void random_logits(uint64_t seed, int64_t row, int64_t vocab, int64_t start, int64_t count,
                   DLDataType type, void *logits);

/* That row's label: one of its peaks in most rows, and any class in the rest. */
int64_t random_label(uint64_t seed, int64_t row, int64_t vocab);

#endif

#include "cli/random.h"

enum { PEAKS = 4 };
enum { NOISE, PEAK_CLASS, PEAK_HEIGHT, LABEL };

static uint64_t stream(uint64_t seed, int64_t row, int purpose) {
    return random_bits(random_bits(seed, row), purpose);
}

static int64_t peak_class(uint64_t seed, int64_t row, int64_t vocab, uint64_t peak) {
    return (int64_t)(random_bits(stream(seed, row, PEAK_CLASS), peak) % vocab);
}

void random_logits(uint64_t seed, int64_t row, int64_t vocab, int64_t start, int64_t count,
                   DLDataType type, void *logits) {
    uint64_t noise = stream(seed, row, NOISE);
    for (int64_t i = 0; i < count; i++)
        store_float(type, logits, i, 2 * random_normal(noise, start + i));
    for (int peak = 0; peak < PEAKS; peak++) {
        int64_t i = peak_class(seed, row, vocab, peak) - start;
        if (i >= 0 && i < count)
            store_float(type, logits, i,
                        10 + 6 * random_uniform(stream(seed, row, PEAK_HEIGHT), peak));
    }
}

int64_t random_label(uint64_t seed, int64_t row, int64_t vocab) {
    /* The draw after the last peak is a class like any other. */
    return peak_class(seed, row, vocab, stream(seed, row, LABEL) % (PEAKS + 1));
}

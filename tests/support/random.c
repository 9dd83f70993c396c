#include "random.h"

/* SplitMix64. */
uint64_t draw_bits(rng *random) {
    uint64_t bits = random->state += 0x9e3779b97f4a7c15U;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9U;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebU;
    return bits ^ (bits >> 31);
}

int64_t draw_integer(rng *random, int64_t low, int64_t high) {
    return low + (int64_t)(draw_bits(random) % (uint64_t)(high - low + 1));
}

double draw_uniform(rng *random, double low, double high) {
    return low + (high - low) * 0x1p-53 * (double)(draw_bits(random) >> 11);
}

double draw_bell(rng *random) {
    double sum = 0;
    for (int i = 0; i < 3; i++)
        sum += draw_uniform(random, -1, 1);
    return sum;
}

bool one_in(rng *random, int n) {
    return draw_integer(random, 1, n) == 1;
}

void draw_order(rng *random, int *order, int count) {
    for (int i = 0; i < count; i++) {
        int64_t other = draw_integer(random, 0, i);
        order[i] = i;
        order[i] = order[other];
        order[other] = i;
    }
}

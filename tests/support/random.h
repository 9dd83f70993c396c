/* Seeded random numbers. Ranks that start from one seed draw the same. */
#ifndef TESTS_RANDOM_H
#define TESTS_RANDOM_H

#include <stdbool.h>
#include <stdint.h>

typedef struct rng {
    uint64_t state;
} rng;

uint64_t draw_bits(rng *random);
/* Both ends included. */
int64_t draw_integer(rng *random, int64_t low, int64_t high);
double draw_uniform(rng *random, double low, double high);
/* Bell-shaped, with mean 0 and variance 1. */
double draw_bell(rng *random);
bool one_in(rng *random, int n);
/* Fills `order` with 0 to count - 1, shuffled. */
void draw_order(rng *random, int *order, int count);

#define DRAW_FROM(random, array)                                                                   \
    ((array)[draw_integer(random, 0, (int64_t)(sizeof(array) / sizeof((array)[0])) - 1)])

#endif

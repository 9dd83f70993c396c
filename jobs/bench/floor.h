/* The floor: the least time in which a case's bytes were seen to move, with no arithmetic. */
#ifndef JOBS_BENCH_FLOOR_H
#define JOBS_BENCH_FLOOR_H

#include "bench/measure.h"

/* That this rank reads and writes. */
size_t floor_bytes(const struct bench_case *c);

/* Collective. Sets the measurement's `floor`, which is NaN if the case has none, and its style. */
bool floor_measure(struct bench_case *c, struct measurement *measurement);

#endif

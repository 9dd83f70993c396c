/* Times one case and its floor, and checks its results. */
#ifndef JOBS_BENCH_MEASURE_H
#define JOBS_BENCH_MEASURE_H

#include "bench/case.h"

/* Times are in seconds, and the same on all ranks. */
struct measurement {
    double median, minimum, p99; /* over iterations, of the slowest rank */
    double scan, combine, emit;  /* medians of the mean over ranks; NaN for an op without phases */
    double floor;
    double bytes; /* that all ranks together must move */
    int64_t messages, wrong;
    char floor_style[80];
};

/* Collective. Frees all that the case took. */
bool bench_measure(struct bench_case *c, struct measurement *measurement);

#endif

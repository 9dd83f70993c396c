/* A case's plain passes over host memory, on as many threads as the library's kernels use. */
#ifndef JOBS_BENCH_PASSES_H
#define JOBS_BENCH_PASSES_H

#include "bench/case.h"

enum { KNOBS = 6 };

/* A setting of each knob. All zeros is a good start. */
struct style {
    int knobs[KNOBS];
};

/* How many settings each knob has. */
struct style passes_choices(const struct bench_case *c);

/* Collective. Makes the passes once, and returns this rank's seconds. */
double passes_run(struct bench_case *c, struct style style);

void passes_describe(struct style style, char *text, size_t size);

#endif

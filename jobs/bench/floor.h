/* Plain passes over a case's tensors, in many styles. The fastest style is the floor. */
#ifndef JOBS_BENCH_FLOOR_H
#define JOBS_BENCH_FLOOR_H

#include "bench/case.h"

enum { KNOB_LIMIT = 5 };

/* A setting of each knob. All zeros is the plainest style. */
struct style {
    int knobs[KNOB_LIMIT];
};

struct floor {
    struct bench_case *c;
    int choices[KNOB_LIMIT]; /* how many settings each knob has */
    /* Makes the case's passes once, and gives the seconds that they took. */
    bool (*run)(struct floor *floor, struct style style, double *seconds);
    void (*describe)(struct style style, char *text, size_t size);
    cl_kernel kernel;
};

void floor_on_host(struct floor *floor, struct bench_case *c);

/* Release the floor even on failure. */
bool floor_on_device(struct floor *floor, struct bench_case *c);
void floor_release(struct floor *floor);

/* Whether the pass is a plain fill or copy, which the C library and OpenCL have calls for. */
static inline bool is_fill_or_copy(const struct bench_pass *pass) {
    return pass->out && !pass->in[1] && pass->in[0] != pass->out;
}

/* The pass's range in whole granules. */
static inline size_t first_granule(const struct bench_pass *pass) {
    return pass->offset / GRANULE;
}

static inline size_t granule_count(const struct bench_pass *pass) {
    return (pass->bytes + GRANULE - 1) / GRANULE;
}

#endif

/* Loss and gradient by the schedule of Paddle and Megatron, on the library's kernels: three
 * blocking allreduces (max, label's logit, sum of exponentials) between one scan and one emit.
 * It checks nothing across ranks, and its passes are fused as theirs are not, so it is the best
 * that this schedule can do. */
#ifndef JOBS_BENCH_BASELINE_H
#define JOBS_BENCH_BASELINE_H

#include "bench/batch.h"

/* The hooks of a bench_op. */
const char *baseline_refuses(const struct bench_op *op, const struct bench_settings *settings,
                             DLDataType dtype);
bool baseline_prepare(struct bench_case *c);
bool baseline_call(struct bench_case *c);
void baseline_release(struct bench_case *c);

#endif

/* The table of ops, in the order that `--op all` runs them. */
#include "bench/case.h"

/* loss_ops.c */
extern const struct bench_op loss_op, loss_grad_op, backward_op, softmax_op, log_softmax_op,
    softmax_backward_op, log_softmax_backward_op, topk_op, steps_op, enqueue_op, three_allreduce_op;
/* data_ops.c */
extern const struct bench_op multiplex_op, multiplex_grad_op, zero_op, readback_op,
    readback_transposed_op;

/* linear_op.c */
extern const struct bench_op linear_op;

const struct bench_op *const bench_ops[] = {
    &loss_op,
    &loss_grad_op,
    &three_allreduce_op,
    &backward_op,
    &softmax_op,
    &log_softmax_op,
    &softmax_backward_op,
    &log_softmax_backward_op,
    &topk_op,
    &steps_op,
    &enqueue_op,
    &multiplex_op,
    &multiplex_grad_op,
    &zero_op,
    &readback_op,
    &readback_transposed_op,
    &linear_op,
    NULL,
};

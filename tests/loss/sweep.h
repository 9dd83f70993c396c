/* Seeded random problems. Kernel builds take most of the time, so a sweep keeps to one recipe and
 * draws everything that needs no new kernel: shapes, strides, splits, values and transports.
 *
 * $SHARDLOSS_TEST_SEED runs the one seed that a failure named; $SHARDLOSS_TEST_ROUNDS sets how
 * many seeds a sweep takes; $SHARDLOSS_TEST_SMALL keeps to sizes that a simulated device can run.
 */
#ifndef TESTS_SWEEP_H
#define TESTS_SWEEP_H

#include "trial.h"

typedef struct sweep {
    recipe recipe;
    /* LOSS_GRAD stands for every route to the gradient. */
    operation operation;
    /* If not the logits, a call in place makes this content first. */
    shardloss_content from;
} sweep;

/* A test whose parameter is a sweep. */
void run_sweep(void);

#endif

/* Gradients against central differences of the library's own f64 results, which would catch a
 * mistake that the reference shared. */
#include <math.h>

#include "trial.h"

enum { ROWS = 3, VOCAB = 11 };

static double dot_rows(const double *upstream, const tensor *result) {
    double sum = 0;
    for (int64_t row = 0; upstream && row < ROWS; row++)
        sum += upstream[row] * tensor_get(result, row, 0);
    return sum;
}

/* The scalar whose gradient `op` gives. */
static double objective(trial *t, operation op) {
    const batch *b = t->batch;
    if (op == LOSS_GRAD) {
        expect_ok(t->context, trial_call(t, LOSS_GRAD));
        return b->d_loss * t->results.loss + dot_rows(b->d_row_loss, t->rows[ROW_LOSS]) +
               dot_rows(b->d_log_probs, t->rows[LOG_PROBS]) +
               dot_rows(b->d_entropy, t->rows[ROW_ENTROPY]) + dot_rows(b->d_lse, t->rows[LSE]);
    }
    expect_ok(t->context, trial_call(t, op == SOFTMAX_BACKWARD ? SOFTMAX : LOG_SOFTMAX));
    double sum = 0;
    for (int64_t row = 0; row < ROWS; row++)
        for (int64_t j = 0; j < t->output->columns; j++)
            sum += tensor_get(t->output_gradient, row, j) * tensor_get(t->output, row, j);
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    return sum;
}

static void check_entry(trial *t, operation op, const tensor *gradient, int64_t row,
                        int64_t class) {
    const double step = 1e-5, x = t->batch->logits[row * VOCAB + class];
    int64_t column = class - t->placement.shard.start;
    bool mine = column >= 0 && column < t->logits->columns;
    double sides[2];
    for (int side = 0; side < 2; side++) {
        if (mine)
            tensor_set(t->logits, row, column, side ? x + step : x - step);
        sides[side] = objective(t, op);
    }
    if (!mine)
        return;
    tensor_set(t->logits, row, column, x);
    expect_near("gradient", row * VOCAB + class, tensor_get(gradient, row, column),
                (sides[1] - sides[0]) / (2 * step), 1e-8 * (1 + fabs(sides[0])));
}

static void check(unsigned features, operation op) {
    for (int seed = 0; seed < 3; seed++) {
        describe("seed %d", seed);
        rng random = {features + seed};
        batch *b = draw_batch(&random, (recipe){F64, F64, features | SCALE},
                              (dimensions){2, {ROWS, VOCAB}, 1});
        trial *t = trial_new(b, (placement){.shard = even_shard(VOCAB)});
        trial_run(t, op);
        const tensor *gradient = t->output;
        t->output = trial_dense(t, F64, NULL);
        for (int64_t entry = 0; entry < ROWS * VOCAB; entry++)
            check_entry(t, op, gradient, entry / VOCAB, entry % VOCAB);
    }
}

enum {
    ANY_TARGET = Z_LOSS | SOFTCAP | ROW_WEIGHTS | ENTROPY | ARGMAX | ROW_UPSTREAM,
    CROSS_ENTROPY = ANY_TARGET | SMOOTHING | CLASS_WEIGHTS
};

static void one_label(void) {
    check(LABEL | CROSS_ENTROPY, LOSS_GRAD);
}

static void several_labels(void) {
    check(K_LABELS | CROSS_ENTROPY, LOSS_GRAD);
}

static void soft_targets(void) {
    check(SOFT_TARGETS | CROSS_ENTROPY, LOSS_GRAD);
}

static void forward_divergence(void) {
    check(FORWARD_KL | LABEL | ANY_TARGET, LOSS_GRAD);
}

static void reverse_divergence(void) {
    check(REVERSE_KL | ANY_TARGET, LOSS_GRAD);
}

static void softmax(void) {
    check(OUTPUT_GRADIENT | SOFTCAP, SOFTMAX_BACKWARD);
}

static void log_softmax(void) {
    check(OUTPUT_GRADIENT, LOG_SOFTMAX_BACKWARD);
}

int main(int argc, char **argv) {
    const test tests[] = {TEST(one_label),          TEST(several_labels),     TEST(soft_targets),
                          TEST(forward_divergence), TEST(reverse_divergence), TEST(softmax),
                          TEST(log_softmax)};
    return run_in_both_shapes(argc, argv, tests, COUNT(tests));
}

/* The AdamW step, against its formula in float64. */
#include <math.h>

#include "../support/contexts.h"
#include "../support/tensor.h"

enum { PARAMETER, GRADIENT, FIRST, SECOND, TENSORS };

typedef struct step {
    shardloss_context *context;
    shardloss_adamw settings;
    tensor *tensors[TENSORS];
} step;

static step step_new(context_kind kind, int64_t rows, int64_t columns) {
    step s = {shared_context(kind), SHARDLOSS_ADAMW_INIT, {0}};
    layout how = {.queue = kind == CALLERS_QUEUE ? callers_queue() : NULL};
    double *zeros = scratch(rows * columns, sizeof *zeros);
    for (int i = 0; i < TENSORS; i++)
        s.tensors[i] = tensor_from(F32, (dimensions){2, {rows, columns}, 1}, how, zeros);
    return s;
}

static shardloss_status take(const step *s) {
    tensors_before_call();
    shardloss_status status = shardloss_adamw_step(
        s->context, &s->settings, dl(s->tensors[PARAMETER]), dl(s->tensors[GRADIENT]),
        dl(s->tensors[FIRST]), dl(s->tensors[SECOND]));
    tensors_after_call();
    return status;
}

static void follow_formula(const shardloss_adamw *a, double *x) {
    x[FIRST] = a->beta1 * x[FIRST] + (1 - a->beta1) * x[GRADIENT];
    x[SECOND] = a->beta2 * x[SECOND] + (1 - a->beta2) * x[GRADIENT] * x[GRADIENT];
    double first = x[FIRST] / (1 - pow(a->beta1, (double)a->step));
    double second = x[SECOND] / (1 - pow(a->beta2, (double)a->step));
    x[PARAMETER] -=
        a->learning_rate * (a->weight_decay * x[PARAMETER] + first / (sqrt(second) + a->epsilon));
}

/* Gradients come in all sizes, down to where epsilon rules, and some are always 0. */
static void check_steps(context_kind kind, int64_t rows, int64_t columns) {
    rng random = {rows};
    step s = step_new(kind, rows, columns);
    double(*want)[TENSORS] = scratch(rows * columns, sizeof *want);
    s.settings = (shardloss_adamw){sizeof s.settings, 1, 0.1, 0.8, 0.95, 1e-6, 0.3};
    for (; s.settings.step <= 4; s.settings.step++) {
        for (int64_t i = 0; i < rows * columns; i++) {
            double size = i % 11 ? pow(10, -(double)(i % 11) + 1) : 0;
            want[i][GRADIENT] = round_to(F32, size * draw_uniform(&random, -1, 1));
            tensor_set(s.tensors[GRADIENT], i / columns, i % columns, want[i][GRADIENT]);
            follow_formula(&s.settings, want[i]);
        }
        expect_ok(s.context, take(&s));
        expect_only_written((tensor *[]){s.tensors[PARAMETER], s.tensors[FIRST], s.tensors[SECOND]},
                            3);
    }
    for (int64_t i = 0; i < rows * columns; i++) {
        const double bounds[] = {1e-6, 0, 1e-6 * sqrt(want[i][SECOND]), 1e-6 * want[i][SECOND]};
        for (int t = 0; t < TENSORS; t++)
            expect_near("entry", i * TENSORS + t,
                        tensor_get(s.tensors[t], i / columns, i % columns), want[i][t], bounds[t]);
    }
    release_scratch();
}

static void follows_the_formula(void) {
    const context_kind kinds[] = {PLAIN_CONTEXT, CALLERS_QUEUE, SEPARATE_MEMORY};
    const int64_t shapes[][2] = {{0, 5}, {1, 1}, {3, 5}, {4, 16}, {701, 67}};
    for (size_t kind = 0; kind < COUNT(kinds); kind++)
        for (size_t i = 0; i < COUNT(shapes); i++) {
            describe("context %d, shape %zu", kinds[kind], i);
            check_steps(kinds[kind], shapes[i][0], shapes[i][1]);
        }
}

#define REFUSED(change, words)                                                                     \
    do {                                                                                           \
        step s = step_new(PLAIN_CONTEXT, 3, 4);                                                    \
        (void)(change);                                                                            \
        expect_status(s.context, take(&s), SHARDLOSS_INVALID_ARGUMENT, words);                     \
        expect_only_written(NULL, 0);                                                              \
    } while (0)

static void bad_input_is_refused(void) {
    int64_t by_columns[] = {1, 3};
    REFUSED(s.settings.step = 0, "step");
    REFUSED(s.settings.beta2 = 1, "beta2");
    REFUSED(s.settings.epsilon = 0, "epsilon");
    REFUSED(s.settings.learning_rate = NAN, "learning_rate");
    REFUSED(s.tensors[FIRST] = NULL, "first_moment is NULL");
    REFUSED(s.tensors[SECOND] = s.tensors[FIRST], "second_moment overlaps first_moment");
    REFUSED(s.tensors[GRADIENT]->dl.dtype = BF16, "gradient|f32");
    REFUSED(s.tensors[GRADIENT]->dl.shape[0] = 2, "gradient|shape");
    REFUSED(s.tensors[PARAMETER]->dl.strides = by_columns, "parameter|packed");
}

int main(int argc, char **argv) {
    const test tests[] = {TEST_AT(follows_the_formula, 1, 1), TEST_AT(bad_input_is_refused, 1, 1)};
    return run_in_both_shapes(argc, argv, tests, COUNT(tests));
}

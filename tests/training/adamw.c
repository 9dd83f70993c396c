/* The AdamW step and the scaling of a gradient, against their formulas in float64. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "../support/contexts.h"
#include "../support/tensor.h"

enum { PARAMETER, GRADIENT, FIRST, SECOND, TENSORS };

typedef struct step {
    shardloss_context *context;
    shardloss_adamw settings;
    tensor *tensors[TENSORS];
} step;

static layout layout_for(context_kind kind) {
    return (layout){.queue = kind == CALLERS_QUEUE ? callers_queue() : NULL};
}

static step step_new(context_kind kind, int64_t rows, int64_t columns) {
    step s = {shared_context(kind), SHARDLOSS_ADAMW_INIT, {0}};
    layout how = layout_for(kind);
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

/* Every third row, from the second. */
static void sample_rows(step *s, context_kind kind) {
    tensor *gradient = s->tensors[GRADIENT];
    int64_t count = gradient->shape[0] = gradient->rows = (gradient->rows + 1) / 3;
    tensor *rows = tensor_new(I64, (dimensions){1, {count}, NO_AXIS}, layout_for(kind));
    for (int64_t i = 0; i < count; i++)
        tensor_set(rows, i, 0, (double)(3 * i + 1));
    s->settings.rows = dl(rows);
}

/* Gradients come in all sizes, down to where epsilon rules, and some are always 0. */
static void check_steps(context_kind kind, int64_t rows, int64_t columns, bool sampled) {
    rng random = {rows};
    step s = step_new(kind, rows, columns);
    double(*want)[TENSORS] = scratch(rows * columns, sizeof *want);
    s.settings = (shardloss_adamw){sizeof s.settings, 1, 0.1, 0.8, 0.95, 1e-6, 0.3, NULL};
    for (; s.settings.step <= 4; s.settings.step++) {
        if (sampled && s.settings.step == 3)
            sample_rows(&s, kind);
        for (int64_t i = 0; i < rows * columns; i++) {
            int64_t row = i / columns;
            if (s.settings.rows && row % 3 != 1)
                continue;
            double size = i % 11 ? pow(10, -(double)(i % 11) + 1) : 0;
            want[i][GRADIENT] = round_to(F32, size * draw_uniform(&random, -1, 1));
            tensor_set(s.tensors[GRADIENT], s.settings.rows ? row / 3 : row, i % columns,
                       want[i][GRADIENT]);
            follow_formula(&s.settings, want[i]);
        }
        expect_ok(s.context, take(&s));
        expect_only_written((tensor *[]){s.tensors[PARAMETER], s.tensors[FIRST], s.tensors[SECOND]},
                            3);
    }
    for (int64_t i = 0; i < rows * columns; i++) {
        const double bounds[] = {1e-6, 0, 1e-6 * sqrt(want[i][SECOND]), 1e-6 * want[i][SECOND]};
        for (int t = 0; t < TENSORS; t++)
            if (t != GRADIENT)
                expect_near("entry", i * TENSORS + t,
                            tensor_get(s.tensors[t], i / columns, i % columns), want[i][t],
                            bounds[t]);
    }
    release_scratch();
}

static void follows_the_formula(void) {
    const context_kind kinds[] = {PLAIN_CONTEXT, CALLERS_QUEUE};
    const int64_t shapes[][2] = {{0, 5}, {1, 1}, {40, 1}, {3, 5}, {4, 16}, {301, 1067}};
    size_t count = COUNT(shapes) - (getenv("SHARDLOSS_TEST_SMALL") != NULL);
    for (size_t kind = 0; kind < COUNT(kinds); kind++)
        for (size_t i = 0; i < 2 * count; i++) {
            describe("context %d, case %zu", kinds[kind], i);
            check_steps(kinds[kind], shapes[i / 2][0], shapes[i / 2][1], i % 2);
        }
}

/* The product of two f32 numbers is rounded to f32, and then once to the output's type. */
static void check_scaling(context_kind kind, DLDataType type, bool has_rest) {
    rng random = {type.bits + has_rest};
    dimensions dims = {3, {3, 4, 37}, 2};
    layout strided = {.random = &random, .queue = layout_for(kind).queue};
    tensor *factor = tensor_new(F32, (dimensions){0, {0}, NO_AXIS}, layout_for(kind));
    tensor *gradient = tensor_new(has_rest ? F16 : F32, dims, layout_for(kind));
    tensor *rest = has_rest ? tensor_new(BF16, dims, layout_for(kind)) : NULL;
    tensor *output = tensor_new(type, dims, strided);
    float values[12][37];
    tensor_set(factor, 0, 0, 1.0 / 3);
    for (int64_t row = 0; row < 12; row++)
        for (int64_t i = 0; i < 37; i++) {
            values[row][i] = (float)ldexp(draw_bell(&random), (int)draw_integer(&random, -28, 18));
            const char *bytes = (const char *)&values[row][i];
            memcpy(tensor_element(gradient, row, i), bytes + 2 * has_rest, has_rest ? 2 : 4);
            if (rest)
                memcpy(tensor_element(rest, row, i), bytes, 2);
        }
    shardloss_context *context = shared_context(kind);
    tensors_before_call();
    expect_ok(context,
              shardloss_scale_gradient(context, dl(factor), dl(gradient), dl(rest), dl(output)));
    tensors_after_call();
    expect_only_written(&output, 1);
    for (int64_t row = 0; row < 12; row++)
        for (int64_t i = 0; i < 37; i++)
            expect_true(tensor_get(output, row, i) ==
                        round_to(type, round_to(F32, values[row][i] * tensor_get(factor, 0, 0))));
    expect_status(context,
                  shardloss_scale_gradient(context, dl(output), dl(gradient), NULL, dl(output)),
                  SHARDLOSS_INVALID_ARGUMENT, "factor");
    release_scratch();
}

static void scaling_rounds_once(void) {
    const DLDataType types[] = {BF16, F16, F32};
    for (size_t i = 0; i < 4 * COUNT(types); i++) {
        describe("case %zu", i);
        check_scaling(i % 2 ? CALLERS_QUEUE : PLAIN_CONTEXT, types[i / 4], i / 2 % 2);
    }
}

static DLTensor *three_rows(double last) {
    return dl(tensor_from(I64, (dimensions){1, {3}, NO_AXIS}, (layout){0}, (double[]){0, 1, last}));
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
    REFUSED(s.settings.rows = three_rows(3), "rows|entry 2 is 3");
    REFUSED(s.settings.rows = three_rows(1), "rows|rise");
}

int main(int argc, char **argv) {
    const test tests[] = {TEST_AT(follows_the_formula, 1, 1), TEST_AT(scaling_rounds_once, 1, 1),
                          TEST_AT(bad_input_is_refused, 1, 1)};
    return run_in_both_shapes(argc, argv, tests, COUNT(tests));
}

/* Multiplex and its gradient. */
#include <stdio.h>
#include <string.h>

#include "common.h"

enum { MOST_HEADS = 200 };

typedef struct routing {
    int count;
    tensor *heads[MOST_HEADS], *merged, *index;
} routing;

static layout draw_place(const shardloss_context *context, rng *random, bool packed) {
    return layout_on(one_in(random, 2) ? context : NULL,
                     packed || one_in(random, 3) ? NULL : random);
}

static routing draw_routing(const shardloss_context *context, rng *random, int count,
                            DLDataType type, dimensions dims, bool backward, bool packed) {
    routing r = {.count = count};
    int absent = backward ? (int)draw_integer(random, 1, 8) : 0;
    for (int i = 0; i < count; i++)
        if (!absent || !one_in(random, absent))
            r.heads[i] = random_tensor(random, type, dims, draw_place(context, random, packed));
    r.merged = random_tensor(random, type, dims, draw_place(context, random, packed));
    r.index = tensor_new(one_in(random, 2) ? I32 : I64,
                         (dimensions){1 + one_in(random, 2), {dims.length[0], 1}, 0},
                         draw_place(context, random, packed));
    for (int64_t row = 0; row < dims.length[0]; row++)
        tensor_set(r.index, 0, row, (double)draw_integer(random, 0, count - 1));
    return r;
}

static shardloss_status call(shardloss_context *context, routing *r, bool backward,
                             shardloss_event **event) {
    DLTensor *heads[MOST_HEADS];
    for (int i = 0; i < r->count; i++)
        heads[i] = dl(r->heads[i]);
    tensors_before_call();
    return backward ? shardloss_multiplex_grad(context, dl(r->merged), dl(r->index), heads,
                                               r->count, event)
                    : shardloss_multiplex(context, (const DLTensor *const *)heads, r->count,
                                          dl(r->index), dl(r->merged), event);
}

static void check(shardloss_context *context, routing *r, bool backward) {
    shardloss_event *event = NULL;
    expect_ok(context, call(context, r, backward, &event));
    expect_completes(event);
    tensors_after_call();
    for (int64_t row = 0; row < r->index->columns; row++) {
        int chosen = (int)tensor_get(r->index, 0, row);
        if (!backward)
            expect_column(r->merged, r->heads[chosen], row);
        for (int i = 0; backward && i < r->count; i++)
            if (r->heads[i])
                expect_column(r->heads[i], i == chosen ? r->merged : NULL, row);
    }
    expect_only_written(backward ? r->heads : &r->merged, backward ? r->count : 1);
}

static void random_case(shardloss_context *context, rng *random, int number) {
    const int counts[] = {1, 2, 2, 2, 3, 5, 33};
    int count = DRAW_FROM(random, counts);
    dimensions dims = draw_dimensions(random, 1, (is_small_run() ? 2000 : 20000) / count);
    routing r = draw_routing(context, random, count, draw_type(random), dims, number % 2,
                             one_in(random, 3));
    check(context, &r, number % 2);
}

static void random_layouts_types_and_shapes(void) {
    for_each_setup(random_case, is_small_run() ? 12 : 100);
}

static void many_heads_case(shardloss_context *context, rng *random, int number) {
    dimensions dims = is_small_run() ? matrix(5, 3) : matrix(300, 7);
    routing r =
        draw_routing(context, random, MOST_HEADS, draw_type(random), dims, number % 2, number / 2);
    check(context, &r, number % 2);
}

static void two_hundred_heads(void) {
    for_each_setup(many_heads_case, 4);
}

/* Enough for several threads, which then split rows; the last two have streaming stores too. */
static void large_case(shardloss_context *context, rng *random, int number) {
    const dimensions shapes[] = {matrix(70001, 3), matrix(2, 100003), matrix(211, 10007),
                                 matrix(21001, 101)};
    DLDataType type = number / 2 >= 2 ? F64 : BF16;
    routing r = draw_routing(context, random, 2, type, shapes[number / 2], number % 2, true);
    check(context, &r, number % 2);
}

static void large_tensors(void) {
    if (!is_small_run())
        for_each_setup(large_case, 8);
}

static void bad_index_case(shardloss_context *context, rng *random, int number) {
    const double values[] = {3, -1, 0x1p32 + 1, -0x1p32};
    bool backward = number % 2;
    int64_t rows = is_small_run() || number > 1 ? 90 : 70001;
    routing r = draw_routing(context, random, 3, F32, matrix(rows, 3), backward, false);
    int64_t row = draw_integer(random, 0, rows - 1);
    tensor_set(r.index, 0, rows - 1, 7);
    tensor_set(r.index, 0, row, values[number / 2 % (r.index->dl.dtype.bits / 16)]);
    char words[32];
    snprintf(words, sizeof words, "row %lld |[0, 3)", (long long)row);
    expect_status(context, call(context, &r, backward, NULL), SHARDLOSS_INVALID_ARGUMENT, words);
    tensors_after_call();
    expect_only_written(NULL, 0);

    shardloss_event *event = NULL;
    bool on_host = r.index->dl.device.device_type == kDLCPU;
    expect_true(call(context, &r, backward, &event) ==
                (on_host ? SHARDLOSS_INVALID_ARGUMENT : SHARDLOSS_OK));
    expect_true(shardloss_event_wait(event) == SHARDLOSS_INVALID_ARGUMENT);
    *strchr(words, '|') = '\0';
    expect_true(strstr(shardloss_event_message(event), words) != NULL);
    shardloss_event_release(event);

    tensor_set(r.index, 0, rows - 1, 2);
    tensor_set(r.index, 0, row, 0);
    check(context, &r, backward);
}

static void an_index_out_of_range_names_its_row_and_writes_nothing(void) {
    for_each_setup(bad_index_case, is_small_run() ? 6 : 32);
}

static routing two_by_two(layout how) {
    return (routing){2,
                     {tensor_from(F32, (dimensions){2, {2, 2}, 1}, how, (double[]){1, 2, 3, 4}),
                      tensor_from(F32, (dimensions){2, {2, 2}, 1}, how, (double[]){5, 6, 7, 8})},
                     tensor_new(F32, (dimensions){2, {2, 2}, 1}, how),
                     tensor_from(I32, (dimensions){1, {2}, 0}, how, (double[]){1, 0})};
}

static void known_case(shardloss_context *context, rng *random, int number) {
    (void)random;
    routing r = two_by_two(layout_on(number % 2 ? context : NULL, NULL));
    r.merged = number / 2 ? r.heads[0] : r.merged;
    expect_ok(context, call(context, &r, false, NULL));
    tensors_after_call();
    const double want[] = {5, 6, 3, 4};
    for (int i = 0; i < 4; i++)
        expect_near("output", i, tensor_get(r.merged, i / 2, i % 2), want[i], 0);
    expect_only_written(&r.merged, 1);
}

static void a_known_answer_also_in_place(void) {
    for_each_setup(known_case, 4);
}

static void broadcast_case(shardloss_context *context, rng *random, int number) {
    routing r = draw_routing(context, random, 2, F32, matrix(9, 70), true, false);
    r.merged = random_tensor(random, F32, matrix(9, 70),
                             (layout){.strides = (const int64_t[]){number % 2, number / 2}});
    check(context, &r, true);
}

static void the_upstream_gradient_may_be_broadcast(void) {
    for_each_setup(broadcast_case, 4);
}

static void refuse(shardloss_context *context, routing r, bool backward, const char *words) {
    expect_status(context, call(context, &r, backward, NULL), SHARDLOSS_INVALID_ARGUMENT, words);
    expect_only_written(NULL, 0);
}

static void bad_arguments_are_refused(void) {
    shardloss_context *context = context_for(0);
    layout host = {0};
    routing r = two_by_two(host);
    tensor *a = r.heads[0], *b = r.heads[1], *out = r.merged, *index = r.index;
    tensor *wider = tensor_new(F32, matrix(2, 3), host),
           *other = tensor_new(I32, matrix(2, 2), host);
    tensor *repeating = tensor_new(F32, matrix(2, 2), (layout){.strides = (const int64_t[]){0, 1}});
    tensor *turned = scratch(1, sizeof *turned);
    turned->dl = out->dl;
    turned->dl.strides = (int64_t[]){1, 2};
    refuse(context, (routing){0, {a}, out, index}, false, "1 to 4096|not 0");
    refuse(context, (routing){2, {a, NULL}, out, index}, false, "input 1|NULL");
    refuse(context, (routing){2, {a, wider}, out, index}, false, "input 1|[2, 3]|[2, 2]");
    refuse(context, (routing){2, {other, b}, out, index}, true, "gradient 0|type");
    refuse(context, (routing){2, {a, b}, NULL, index}, true, "upstream|NULL");
    refuse(context, (routing){2, {a, b}, out, NULL}, false, "index|NULL");
    refuse(context, (routing){2, {a, b}, out, a}, false, "index|int32");
    refuse(context, (routing){2, {a, b}, out, other}, false, "index|[2, 2]");
    refuse(context, (routing){2, {a, b}, repeating, index}, false, "output|overlap");
    refuse(context, (routing){2, {a, repeating}, out, index}, true, "gradient 1|overlap");
    refuse(context, (routing){2, {a, turned}, out, index}, false, "output overlaps input 1");
    refuse(context, (routing){2, {a, a}, out, index}, true, "gradient 0 overlaps gradient 1");
    refuse(context, (routing){2, {a, out}, out, index}, true, "gradient 1 overlaps upstream");
    expect_status(
        context,
        shardloss_multiplex_grad(context, dl(out), dl(index), NULL, SHARDLOSS_MOST_HEADS + 1, NULL),
        SHARDLOSS_INVALID_ARGUMENT, "4096");
    expect_status(context, shardloss_multiplex_grad(context, dl(out), dl(index), NULL, 1, NULL),
                  SHARDLOSS_INVALID_ARGUMENT, "row 0");
    expect_ok(context, shardloss_multiplex_grad(context, dl(out), dl(index), NULL, 2, NULL));
}

int main(int argc, char **argv) {
    static const test tests[] = {
        LOCAL_TEST(a_known_answer_also_in_place),
        LOCAL_TEST(random_layouts_types_and_shapes),
        LOCAL_TEST(two_hundred_heads),
        TEST_AT(large_tensors, 1, 1),
        LOCAL_TEST(an_index_out_of_range_names_its_row_and_writes_nothing),
        LOCAL_TEST(the_upstream_gradient_may_be_broadcast),
        LOCAL_TEST(bad_arguments_are_refused),
    };
    return run_data_tests(argc, argv, tests, COUNT(tests));
}

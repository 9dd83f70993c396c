/* The fused output layer's refusals, failures and costs. */
#include <math.h>

#include "../support/interpose.h"
#include "layer.h"

enum { ROWS = 30, VOCAB = 500, WIDTH = 8 };

static layer *layer_with(context_kind kind, unsigned features, unsigned options) {
    layer_recipe wanted = {{2, {ROWS, VOCAB}, 1}, WIDTH, F32, features, kind, .options = options};
    layer *l = layer_new(&(rng){5}, wanted);
    l->linear.chunk_rows = 7;
    return l;
}

static layer *plain_layer(context_kind kind) {
    return layer_with(kind, 0, 0);
}

static bool on_last_rank(void) {
    return world_rank() == world_ranks() - 1;
}

static DLTensor *matrix(DLDataType type, int64_t rows, int64_t columns) {
    return dl(tensor_new(type, (dimensions){2, {rows, columns}, 1}, (layout){0}));
}

/* Only the last rank makes the change. */
#define REFUSED(change, words) REFUSED_WITH(0, 0, change, words)
#define REFUSED_WITH(features, options, change, words)                                             \
    do {                                                                                           \
        describe("%s", #change);                                                                   \
        layer *l = layer_with(PLAIN_CONTEXT, features, options);                                   \
        if (on_last_rank())                                                                        \
            (void)(change);                                                                        \
        layer_refused(l, words);                                                                   \
        release_scratch();                                                                         \
    } while (0)

static void bad_layers_are_refused(void) {
    int64_t classes = even_shard(VOCAB).columns, one_row[] = {0, 1};
    REFUSED(l->linear.size--, "shardloss_linear|_INIT");
    REFUSED(l->linear.weight = NULL, "needs|weight");
    REFUSED(l->linear.weight = matrix(F32, classes, WIDTH + 1), "weight|shape");
    REFUSED(l->linear.weight = matrix(BF16, classes, WIDTH), "type");
    REFUSED(l->linear.hidden = matrix(F64, ROWS, WIDTH), "hidden|type");
    REFUSED(l->linear.hidden = matrix(F32, ROWS, 0), "H above 0");
    REFUSED(l->linear.bias = matrix(F32, classes, 1), "bias|shape");
    REFUSED(l->linear.bias_gradient = matrix(F32, classes, 1), "no bias");
    REFUSED(l->linear.hidden_gradient = matrix(F32, ROWS - 1, WIDTH), "hidden_gradient|shape");
    REFUSED(l->linear.weight_gradient = dl(l->student.inputs[WEIGHT]),
            "weight_gradient overlaps weight");
    REFUSED(l->linear.hidden_gradient->strides = one_row, "hidden_gradient|overlap");
    REFUSED(l->linear.top_classes = matrix(I64, ROWS, VOCAB + 1), "k is 501");
    REFUSED(l->linear.top_classes = matrix(F32, ROWS, 2), "top_classes|int64");
    REFUSED(l->linear.add = 8, "add");
    REFUSED(l->linear.chunk_rows = -1, "chunk_rows");
    REFUSED(l->trial->problem.soft_targets = dl(l->trial->logits), "soft targets");
    REFUSED(l->trial->results.saved = l, "saves no records");
    REFUSED(l->trial->problem.label_smoothing = 2, "label_smoothing");
    layer_run(plain_layer(PLAIN_CONTEXT));
}

static void options_that_do_not_go_together(void) {
    int64_t classes = even_shard(VOCAB).columns;
    REFUSED(l->linear.teacher_weight = l->linear.weight, "teacher_hidden");
    REFUSED(l->linear.teacher_start = 0, "teacher_start");
    REFUSED(l->linear.first_moment = matrix(F32, classes, WIDTH), "no update");
    REFUSED(l->linear.weight_gradient_rest = matrix(BF16, classes, WIDTH), "rest|16-bit");
    REFUSED_WITH(0, NORMALIZED, l->linear.bias = l->linear.weight, "cosines|bias");
    REFUSED_WITH(0, SCALED_LATER, l->linear.add = SHARDLOSS_ADD_WEIGHT_GRADIENT, "rest|added");
    REFUSED_WITH(0, UPDATED, l->linear.second_moment = NULL, "second_moment is NULL");
    REFUSED_WITH(0, UPDATED, l->update.beta1 = 1, "beta1");
    REFUSED_WITH(0, UPDATED, l->linear.first_moment = l->linear.second_moment, "overlaps");
    REFUSED_WITH(0, SAMPLED, l->student.inputs[WEIGHT]->shape[0] = classes, "weight_rows|below");
    REFUSED_WITH(0, GATHERED, l->linear.unsummed = 1, "gather_rows|unsummed");
    REFUSED_WITH(0, GATHERED, l->linear.gather_rows = -2, "gather_rows is -2");
    REFUSED_WITH(0, GATHERED, l->linear.weight = NULL, "needs|weight");
    REFUSED_WITH(FORWARD_KL, 0, l->teacher.inputs[HIDDEN]->shape[0]--, "teacher_hidden|rows");
    REFUSED_WITH(FORWARD_KL, 0, l->teacher.inputs[WEIGHT]->shape[0]--, "teacher_weight|class 499");
    REFUSED_WITH(FORWARD_KL, 0, l->trial->problem.margin[1] = 0.5, "margin");
}

static void a_wider_teacher_needs_a_vocab_size(void) {
    layer *l = layer_with(PLAIN_CONTEXT, FORWARD_KL, 0);
    l->trial->problem.start = SHARDLOSS_RANK_ORDER;
    l->trial->problem.vocab_size = 0;
    l->linear.teacher_weight = matrix(F32, even_shard(VOCAB).columns + 1, l->teacher.width);
    layer_refused(l, "teacher has more|vocab_size");
}

static DLTensor *labels_ending_in(double last) {
    double labels[ROWS] = {[ROWS - 1] = last};
    return dl(tensor_from(I64, (dimensions){1, {ROWS}, NO_AXIS}, (layout){0}, labels));
}

/* The chunks before it must not have been written. */
static void bad_label_in_the_last_chunk(void) {
    REFUSED(l->trial->problem.labels = labels_ending_in(VOCAB + 77), "row 29|label 577");
}

static void ranks_must_agree(void) {
    REFUSED(l->linear.hidden_gradient = NULL, "disagree");
    REFUSED(l->linear.chunk_rows = 3, "disagree");
    REFUSED(l->linear.normalize = 1, "disagree");
    REFUSED(l->linear.unsummed = 1, "disagree");
    REFUSED_WITH(0, GATHERED, l->linear.gather_rows = 99, "disagree|gather_rows");
    REFUSED_WITH(0, GATHERED, l->linear.gather_rows = 0, "disagree");
    REFUSED(l->trial->problem.labels = labels_ending_in(1), "disagree|labels");
    REFUSED(l->trial->problem.start = 0, "cover");
}

static void transport_needs_a_sum(void) {
    shardloss_config config = config_of(CALLERS_TRANSPORT);
    shardloss_collective without = *config.collective;
    without.sum = NULL;
    config.collective = &without;
    layer *l = plain_layer(PLAIN_CONTEXT);
    l->trial->context = scratch_context(config);
    layer_refused(l, "sum");
    l->linear.hidden_gradient = dl(l->gradients[HIDDEN] = NULL);
    layer_run(l);
}

/* Loss scalers depend on it. */
static void nan_shows_on_every_rank(void) {
    layer *l = plain_layer(PLAIN_CONTEXT);
    if (on_last_rank())
        tensor_set(l->student.inputs[WEIGHT], 0, 0, NAN);
    expect_ok(l->trial->context, layer_call(l));
    expect_true(isnan(l->trial->results.loss));
}

/* Each allocation and launch of a first call fails in turn, on one rank. */
static void one_rank_fails(void) {
    const call_kind kinds[] = {HOST_ALLOCATION, KERNEL_LAUNCH};
    for (size_t i = 0; i < COUNT(kinds); i++) {
        shardloss_context *context;
        shardloss_config config = config_of(SLOW_LINK);
        require(shardloss_context_create(&config, &context) == SHARDLOSS_OK);
        int failures = 0;
        for (int spared = 0, failed = 1; failed; spared++, failures += failed) {
            describe("call kind %d, after %d", kinds[i], spared);
            layer *l = plain_layer(PLAIN_CONTEXT);
            l->trial->context = context;
            if (on_last_rank())
                start_failing(kinds[i], kinds[i] == HOST_ALLOCATION ? spared % 3 : spared);
            shardloss_status status = layer_call(l);
            failed = stop_failing() > 0;
            MPI_Allreduce(MPI_IN_PLACE, &failed, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
            expect_true((status != SHARDLOSS_OK) == failed);
            expect_same_on_all_ranks("the status", status);
            if (!failed)
                layer_run(l);
            release_scratch();
            require(spared < 200);
        }
        expect_true(failures > 2);
        shardloss_context_destroy(context);
    }
}

static void repeated_call_allocates_nothing(void) {
    layer *l = plain_layer(PLAIN_CONTEXT);
    layer_run(l);
    take_counts();
    expect_ok(l->trial->context, layer_call(l));
    call_counts again = take_counts();
    expect_true(again.calls[KERNEL_LAUNCH] > 0 && !again.calls[KERNEL_BUILD] && !again.bytes);
    expect_true(world_ranks() == 1 || info_of(l->trial->context).messages ==
                                          again.calls[ALLREDUCE] + again.calls[OTHER_COLLECTIVE]);
}

static void whole_logits_are_never_held(void) {
    enum { MANY_ROWS = 4000, CLASSES = 20000 };
    DLTensor *hidden = matrix(F32, MANY_ROWS, 2);
    shardloss_linear linear = SHARDLOSS_LINEAR_INIT;
    linear.hidden = hidden;
    linear.weight = matrix(F32, even_shard(CLASSES).columns, 2);
    shardloss_problem problem = SHARDLOSS_PROBLEM_INIT;
    problem.labels = dl(tensor_from(I64, (dimensions){1, {MANY_ROWS}, NO_AXIS}, (layout){0},
                                    scratch(MANY_ROWS, sizeof(double))));
    shardloss_context *context = scratch_context(config_of(PLAIN_CONTEXT));
    take_counts();
    expect_ok(context, shardloss_linear_loss(context, &linear, &problem, NULL, NULL));
    int64_t whole = linear.weight->shape[0] * MANY_ROWS * (int64_t)sizeof(float);
    expect_true(take_counts().bytes < whole * 6 / 10);
}

int main(int argc, char **argv) {
    const test tests[] = {
        TEST(bad_layers_are_refused),
        TEST(bad_label_in_the_last_chunk),
        TEST_AT(options_that_do_not_go_together, 1, 2),
        TEST_AT(a_wider_teacher_needs_a_vocab_size, 1, 2),
        TEST_OF_RANKS(ranks_must_agree),
        TEST_AT(transport_needs_a_sum, 2, 2),
        TEST(nan_shows_on_every_rank),
        TEST_AT(one_rank_fails, 1, 2),
        TEST(repeated_call_allocates_nothing),
        TEST_AT(whole_logits_are_never_held, 1, 1),
    };
    return run_once(argc, argv, tests, COUNT(tests));
}

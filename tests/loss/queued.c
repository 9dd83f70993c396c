/* What only the queued calls promise: no waits, faults that come later, and widths that change. */
#include <math.h>
#include <string.h>
#include <unistd.h>

#include "../support/interpose.h"
#include "reference.h"
#include "route.h"

enum { ROWS = 70, VOCAB = 1001 };

/* A step of training, with every tensor on a device that has memory of its own. */
typedef struct step {
    trial *trial;
    shardloss_steps steps;
    tensor *loss, *upstream;
    DLTensor *messages;
} step;

static shardloss_context *discrete_context(void) {
    shardloss_config config = config_of(CALLERS_QUEUE);
    config.separate_memory = 1;
    return scratch_context(config);
}

static batch *labelled_batch(int64_t vocab) {
    rng random = {5};
    batch *b = draw_batch(&random, (recipe){F32, F32, 0}, (dimensions){2, {ROWS, vocab}, 1});
    b->labels = scratch(ROWS, sizeof *b->labels);
    for (int row = 0; row < ROWS; row++)
        b->labels[row] = row % 9 ? (double)(row * 131 % vocab) : -100;
    return b;
}

static step new_step(shardloss_context *context, batch *b) {
    const dimensions one = {0, {1}, NO_AXIS};
    cl_command_queue queue = callers_queue();
    b->d_loss = 3;
    step s = {trial_new(b, (placement){even_shard(b->vocab), .context = CALLERS_QUEUE}),
              SHARDLOSS_STEPS_INIT, tensor_new(F32, one, (layout){.queue = queue}),
              tensor_from(F32, one, (layout){.queue = queue}, &b->d_loss), NULL};
    trial *t = s.trial;
    t->context = context;
    t->results.reduced_loss = dl(s.loss);
    t->upstream.loss = 1;
    t->upstream.reduced_loss = dl(s.upstream);
    expect_ok(context, shardloss_size_steps(context, &t->problem, &t->results, &s.steps));
    s.steps.workspace = new_buffer(s.steps.workspace_bytes, queue);
    s.steps.message = new_buffer(s.steps.message_bytes, queue);
    s.steps.messages = s.messages = new_buffer(s.steps.message_bytes * world_ranks(), queue);
    s.steps.saved = new_buffer(s.steps.saved_bytes, queue);
    return s;
}

static void forward(step *s) {
    trial *t = s->trial;
    do {
        expect_ok(t->context, shardloss_scan(t->context, &t->problem, &t->results, &s->steps));
        gather_buffers(t->context, s->steps.message, s->messages);
        expect_ok(t->context, shardloss_finish(t->context, &t->problem, &t->results, &s->steps));
    } while (s->steps.again);
}

static void backward(step *s) {
    trial *t = s->trial;
    expect_ok(t->context,
              shardloss_emit(t->context, &t->problem, &t->upstream, &s->steps, dl(t->output)));
}

static void run_step(step *s) {
    tensors_before_call();
    forward(s);
    backward(s);
    tensors_after_call();
}

static void expect_right(const step *s) {
    trial *t = s->trial;
    t->reference = reference_new(t->batch);
    expect_near("loss", 0, tensor_get(s->loss, 0, 0), t->reference->loss,
                loss_bound(t->batch, t->reference->loss));
    trial_check_output(t, BACKWARD);
    expect_ok(t->context, shardloss_check(t->context));
}

static void expect_fault(const step *s, const char *words) {
    const trial *t = s->trial;
    expect_true(isnan(tensor_get(s->loss, 0, 0)));
    for (int64_t row = 0; row < ROWS; row++) {
        expect_true(isnan(tensor_get(t->rows[ROW_LOSS], row, 0)));
        for (int64_t j = 0; j < t->output->columns; j++)
            expect_near("gradient", row, tensor_get(t->output, row, j), 0, 0);
    }
    expect_common_failure(t->context, shardloss_check(t->context), SHARDLOSS_INVALID_ARGUMENT,
                          words);
    expect_ok(t->context, shardloss_check(t->context));
}

/* Holds the queue back until the returned event is completed. */
static cl_event hold_queue(void) {
    cl_context context;
    require(!clGetCommandQueueInfo(callers_queue(), CL_QUEUE_CONTEXT, sizeof(cl_context), &context,
                                   NULL));
    cl_event gate = clCreateUserEvent(context, NULL);
    require(gate && !clEnqueueBarrierWithWaitList(callers_queue(), 1, &gate, NULL));
    return gate;
}

static void open_gate(cl_event gate) {
    require(!clSetUserEventStatus(gate, CL_COMPLETE));
    clReleaseEvent(gate);
}

/* The whole step is enqueued behind one gate, with the exchange behind a second. A wait would hang
 * until the alarm. */
static void run_held_step(step *s) {
    trial *t = s->trial;
    cl_command_queue queue = callers_queue();
    size_t bytes = s->steps.message_bytes;
    char *mine = scratch(bytes, 1), *all = scratch(bytes, world_ranks());
    cl_event scanned;
    tensors_before_call();
    clFinish(queue);
    alarm(60);
    cl_event held = hold_queue();
    take_counts();
    expect_ok(t->context, shardloss_scan(t->context, &t->problem, &t->results, &s->steps));
    call_counts scanning = take_counts();
    require(!clEnqueueReadBuffer(queue, s->steps.message->data, CL_FALSE, 0, bytes, mine, 0, NULL,
                                 &scanned));
    cl_event exchanged = hold_queue();
    require(!clEnqueueWriteBuffer(queue, s->messages->data, CL_FALSE, 0, bytes * world_ranks(), all,
                                  0, NULL, NULL));
    take_counts();
    expect_ok(t->context, shardloss_finish(t->context, &t->problem, &t->results, &s->steps));
    backward(s);
    call_counts rest = take_counts();
    expect_true(!s->steps.again && scanning.calls[KERNEL_LAUNCH] && rest.calls[KERNEL_LAUNCH]);
    for (call_kind kind = 0; kind < CALL_KINDS; kind++)
        expect(kind == KERNEL_LAUNCH || scanning.calls[kind] + rest.calls[kind] == 0,
               "the steps made a call of kind %d", kind);

    open_gate(held);
    require(!clWaitForEvents(1, &scanned));
    clReleaseEvent(scanned);
    PMPI_Allgather(mine, (int)bytes, MPI_BYTE, all, (int)bytes, MPI_BYTE, MPI_COMM_WORLD);
    open_gate(exchanged);
    tensors_after_call();
    alarm(0);
}

static void step_is_enqueued_behind_a_held_queue(void) {
    SKIP_ON_CUDA();
    /* PoCL 3's device without a thread pool deadlocks in such a queue, whatever it holds. */
    if (strstr(info_of(shared_context(PLAIN_CONTEXT)).device, "basic")) {
        set_for_this_test("SHARDLOSS_DEVICE", "pthread");
        close_shared_contexts();
    }
    batch *b = labelled_batch(VOCAB);
    step s = new_step(discrete_context(), b);
    tensor *labels = tensor_from(I64, (dimensions){1, {ROWS}, NO_AXIS},
                                 (layout){.queue = callers_queue()}, b->labels);
    s.trial->problem.labels = dl(labels);
    s.trial->problem.start = SHARDLOSS_RANK_ORDER;
    run_step(&s);
    tensor_set(labels, 1, 0, b->labels[1] = 7); /* so that the warm step's results are stale */
    run_held_step(&s);
    expect_right(&s);

    tensor_set(labels, 41, 0, VOCAB);
    run_held_step(&s);
    expect_fault(&s, "row 41 has label 1001");
    tensor_set(labels, 41, 0, b->labels[41]);
    run_held_step(&s);
    expect_right(&s);
}

static bool is_last_rank(void) {
    return world_rank() == world_ranks() - 1;
}

static DLTensor *device_list(DLDataType type, int64_t length, double value, double last) {
    tensor *t =
        tensor_new(type, (dimensions){1, {length}, NO_AXIS}, (layout){.queue = callers_queue()});
    for (int64_t i = 0; i < length; i++)
        tensor_set(t, i, 0, i == length - 1 ? last : value);
    return dl(t);
}

/* Changes the last rank's problem `p`, and expects a fault on all ranks, then a sound context. */
#define FAULTY(words, change)                                                                      \
    do {                                                                                           \
        step s = new_step(context, labelled_batch(VOCAB));                                         \
        shardloss_problem *p = &s.trial->problem, sound = *p;                                      \
        describe("%s", #change);                                                                   \
        s.steps.workspace = NULL;                                                                  \
        if (is_last_rank())                                                                        \
            (void)(change);                                                                        \
        run_step(&s);                                                                              \
        expect_fault(&s, words);                                                                   \
        *p = sound;                                                                                \
        run_step(&s);                                                                              \
        expect_right(&s);                                                                          \
    } while (0)

static void bad_values_are_faults(void) {
    shardloss_context *context = shared_context(CALLERS_QUEUE);
    FAULTY("row 69|-1", p->labels = device_list(I32, ROWS, 0, -1));
    FAULTY("class 1000|-2", p->class_weights = device_list(F32, VOCAB, 1, -2));
    FAULTY("1000 weights", p->class_weights = device_list(F32, VOCAB - 1, 1, 1));
    FAULTY("total weight", p->row_weights = device_list(F64, ROWS, 1e-50, 1e-50));
    FAULTY("shards", p->start++);
}

static void ranks_that_disagree_are_a_fault(void) {
    shardloss_context *context = shared_context(CALLERS_QUEUE);
    FAULTY("labels", p->labels = device_list(I64, ROWS, 0, 0));
    FAULTY("options", p->label_smoothing = 0.1);
    FAULTY("options", p->reduction = SHARDLOSS_SUM);
    FAULTY("weights", p->row_weights = device_list(F32, ROWS, 1, 1));
    FAULTY("vocabulary", p->vocab_size++);
    FAULTY("order", p->start = SHARDLOSS_RANK_ORDER);
}

static void first_fault_is_kept_until_it_is_checked(void) {
    shardloss_context *context = shared_context(CALLERS_QUEUE);
    for (int i = 0; i < 3; i++) {
        batch *b = labelled_batch(VOCAB);
        b->labels[i + 1] = i < 2 ? VOCAB + i : 0;
        step s = new_step(context, b);
        run_step(&s);
    }
    expect_common_failure(context, shardloss_check(context), SHARDLOSS_INVALID_ARGUMENT, "row 1 ");
    expect_ok(context, shardloss_check(context));
}

static void records_of_other_labels_give_no_gradient(void) {
    step s = new_step(shared_context(CALLERS_QUEUE), labelled_batch(VOCAB));
    trial *t = s.trial;
    DLTensor *other_labels = device_list(I64, ROWS, 0, 0);
    tensors_before_call();
    forward(&s);
    t->problem.labels = other_labels;
    backward(&s);
    tensors_after_call();
    expect_near("gradient", 1, tensor_get(t->output, 1, 0), 0, 0);
    expect_status(t->context, shardloss_check(t->context), SHARDLOSS_INVALID_ARGUMENT, "saved");
}

/* Every rank has 100 classes, and the last one `extra` more. */
static step step_in_rank_order(shardloss_context *context, int64_t extra, bool waits) {
    batch *b = labelled_batch(100 * world_ranks() + extra);
    step s = new_step(context, b);
    shard mine = {100 * world_rank(), 100 + (is_last_rank() ? extra : 0), true};
    trial *t = trial_new(b, (placement){mine, .context = CALLERS_QUEUE});
    t->context = context;
    t->results = s.trial->results;
    t->rows[ROW_LOSS] = s.trial->rows[ROW_LOSS];
    t->problem.vocab_size = 0;
    s.trial = t;
    s.steps.workspace = NULL;
    s.steps.wait = waits;
    run_step(&s);
    return s;
}

static void width_that_changes_on_one_rank_is_never_wrong(void) {
    shardloss_context *context = scratch_context(config_of(CALLERS_QUEUE));
    step s = step_in_rank_order(context, 0, false);
    expect_right(&s);
    /* First a width that one rank has never had, then two that each has had, but not together. */
    for (int64_t extra = 7; extra >= 0; extra -= 7) {
        s = step_in_rank_order(context, extra, false);
        expect_fault(&s, "width");
        s = step_in_rank_order(context, extra, false);
        expect_right(&s);
    }
    s = step_in_rank_order(context, 9, true);
    expect_right(&s);
}

static void host_sees_bad_buffers_at_once(void) {
    step s = new_step(shared_context(CALLERS_QUEUE), labelled_batch(VOCAB));
    trial *t = s.trial;
    shardloss_steps sound = s.steps;
    const struct {
        DLTensor **buffer;
        DLTensor *value;
        const char *words;
    } cases[] = {{&s.steps.workspace, new_buffer(16, callers_queue()), "workspace|bytes"},
                 {&s.steps.message, new_buffer(16, callers_queue()), "message|bytes"},
                 {&s.steps.saved, new_buffer(16, callers_queue()), "saved|bytes"},
                 {&s.steps.saved, s.steps.message, "overlaps"},
                 {&s.steps.message, NULL, "no message"}};
    for (size_t i = 0; i < COUNT(cases); i++, s.steps = sound) {
        *cases[i].buffer = cases[i].value;
        expect_status(t->context, shardloss_scan(t->context, &t->problem, &t->results, &s.steps),
                      SHARDLOSS_INVALID_ARGUMENT, cases[i].words);
    }
    s.steps.saved = NULL;
    expect_status(t->context,
                  shardloss_emit(t->context, &t->problem, NULL, &s.steps, dl(t->output)),
                  SHARDLOSS_INVALID_ARGUMENT, "no saved");
    expect_status(t->context, shardloss_scan(t->context, &t->problem, NULL, NULL),
                  SHARDLOSS_INVALID_ARGUMENT, "steps");
}

int main(int argc, char **argv) {
    const test tests[] = {TEST_AT(step_is_enqueued_behind_a_held_queue, 1, 3),
                          TEST(bad_values_are_faults),
                          TEST_OF_RANKS(ranks_that_disagree_are_a_fault),
                          TEST(first_fault_is_kept_until_it_is_checked),
                          TEST(records_of_other_labels_give_no_gradient),
                          TEST_OF_RANKS(width_that_changes_on_one_rank_is_never_wrong),
                          TEST(host_sees_bad_buffers_at_once)};
    return run_in_both_shapes(argc, argv, tests, COUNT(tests));
}

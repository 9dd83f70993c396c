/* What only CUDA has: streams, threads with other contexts, and graphs. It runs on a GPU, too;
 * there, only a capture shows that a call does not wait. */
#include <math.h>
#include <pthread.h>
#include <string.h>

#include "../data/common.h"
#include "../support/cuda.h"

enum { ROWS = 5, WIDTH = 301 }; /* classes a rank */

static CUstream stream(void) {
    return (CUstream)callers_queue();
}

static layout on_gpu(void) {
    return (layout){.queue = callers_queue()};
}

static standin_counts take_counts(void) {
    return cuda()->standin_take_counts ? cuda()->standin_take_counts() : (standin_counts){0};
}

static void begin_capture(void) {
    require(!CUDA(cuStreamBeginCapture_v2(stream(), CU_STREAM_CAPTURE_MODE_GLOBAL)));
}

static void destroy_graph(void *graph) {
    require(!CUDA(cuCtxSynchronize()) && !CUDA(cuGraphExecDestroy(graph)));
}

static CUgraphExec end_capture(void) {
    CUgraph graph = NULL;
    CUgraphExec ready = NULL;
    require(!CUDA(cuStreamEndCapture(stream(), &graph)) &&
            !CUDA(cuGraphInstantiateWithFlags(&ready, graph, 0)) && !CUDA(cuGraphDestroy(graph)));
    defer(destroy_graph, ready);
    return ready;
}

static void replay(CUgraphExec graph) {
    require(!CUDA(cuGraphLaunch(graph, stream())));
}

/* A sharded forward and backward, with everything on the GPU. */
typedef struct step {
    shardloss_context *context;
    int64_t rows;
    tensor *logits, *labels, *loss, *gradient, *messages;
    DLTensor message; /* this rank's part of `messages` */
    int64_t message_bytes;
    shardloss_problem problem;
    shardloss_results results;
    shardloss_steps steps;
} step;

static double logit(int seed, int64_t row, int64_t column) {
    return (double)((seed * 31 + row * 17 + column * 7) % 23) / 4;
}

static int64_t label(int seed, int64_t row) {
    return (seed * 101 + row * 211) % (WIDTH * world_ranks());
}

static void fill(step *s, int seed) {
    for (int64_t row = 0; row < s->rows; row++) {
        tensor_set(s->labels, 0, row, (double)label(seed, row));
        for (int i = 0; i < WIDTH; i++)
            tensor_set(s->logits, row, i, logit(seed, row, world_rank() * WIDTH + i));
    }
}

static void expect_right(const step *s, int seed) {
    double loss = 0;
    for (int64_t row = 0; row < s->rows; row++) {
        double sum = 0;
        for (int i = 0; i < WIDTH * world_ranks(); i++)
            sum += exp(logit(seed, row, i));
        loss += (log(sum) - logit(seed, row, label(seed, row))) / (double)s->rows;
        for (int i = 0, class = world_rank() * WIDTH; i < WIDTH; i++, class ++) {
            double slope = exp(logit(seed, row, class)) / sum - (class == label(seed, row));
            expect_near("gradient", i, tensor_get(s->gradient, row, i), slope / (double)s->rows,
                        1e-5 * fabs(slope));
        }
    }
    expect_near("loss", 0, tensor_get(s->loss, 0, 0), loss, 1e-5 * loss);
}

static tensor *bytes_on_gpu(size_t bytes) {
    return tensor_new((DLDataType){kDLUInt, 8, 1}, (dimensions){1, {(int64_t)bytes}, 0}, on_gpu());
}

static step *new_step(shardloss_context *context, int64_t rows) {
    step *s = scratch(1, sizeof *s);
    dimensions dims = {2, {rows, WIDTH}, 1};
    *s = (step){context,
                rows,
                tensor_new(F32, dims, on_gpu()),
                tensor_new(I64, (dimensions){1, {rows}, 0}, on_gpu()),
                tensor_new(F32, (dimensions){0, {0}, NO_AXIS}, on_gpu()),
                tensor_new(F32, dims, on_gpu()),
                .problem = SHARDLOSS_PROBLEM_INIT,
                .results = SHARDLOSS_RESULTS_INIT,
                .steps = SHARDLOSS_STEPS_INIT};
    s->problem.logits = dl(s->logits);
    s->problem.labels = dl(s->labels);
    s->problem.start = world_rank() * WIDTH;
    s->problem.vocab_size = world_ranks() * WIDTH;
    s->results.reduced_loss = dl(s->loss);
    expect_ok(context, shardloss_size_steps(context, &s->problem, &s->results, &s->steps));
    s->message_bytes = (int64_t)s->steps.message_bytes;
    s->messages = bytes_on_gpu(s->message_bytes * world_ranks());
    s->message = s->messages->dl;
    s->message.shape = &s->message_bytes;
    s->message.byte_offset += world_rank() * s->message_bytes;
    s->steps.message = &s->message;
    s->steps.messages = world_ranks() > 1 ? dl(s->messages) : NULL;
    s->steps.saved = dl(bytes_on_gpu(s->steps.saved_bytes));
    return s;
}

static void scan(step *s) {
    expect_ok(s->context, shardloss_scan(s->context, &s->problem, &s->results, &s->steps));
}

/* The test's own allgather, through the host. */
static void exchange(step *s) {
    tensor *all = s->messages;
    read_memory(all->queue, all->buffer, all->bytes, all->size);
    PMPI_Allgather(MPI_IN_PLACE, 0, MPI_BYTE, tensor_element(all, 0, 0), (int)s->message_bytes,
                   MPI_BYTE, MPI_COMM_WORLD);
    write_memory(all->queue, all->buffer, all->bytes, all->size);
}

static void finish_and_emit(step *s) {
    expect_ok(s->context, shardloss_finish(s->context, &s->problem, &s->results, &s->steps));
    expect_ok(s->context,
              shardloss_emit(s->context, &s->problem, NULL, &s->steps, dl(s->gradient)));
}

static void expect_only_launches(void) {
    standin_counts counts = take_counts();
    expect(counts.waits == 0 && counts.allocations == 0 && counts.copies_to_host == 0,
           "%d waits, %d allocations and %d copies to the host", (int)counts.waits,
           (int)counts.allocations, (int)counts.copies_to_host);
    expect_true(counts.launches > 0 || !cuda()->standin_take_counts);
}

static void run_step(step *s, int seed, bool is_warm) {
    fill(s, seed);
    tensors_before_call();
    take_counts();
    scan(s);
    if (is_warm)
        expect_only_launches();
    exchange(s);
    take_counts();
    finish_and_emit(s);
    if (is_warm)
        expect_only_launches();
    tensors_after_call();
    expect_right(s, seed);
    expect_ok(s->context, shardloss_check(s->context));
}

static void a_warm_step_only_launches(void) {
    step *s = new_step(scratch_context(config_of(CALLERS_QUEUE)), ROWS);
    run_step(s, 1, false);
    run_step(s, 2, true);
}

static void replay_step(step *s, const CUgraphExec *graphs) {
    tensors_before_call();
    replay(graphs[0]);
    exchange(s);
    replay(graphs[1]);
}

static void a_graph_replays_the_step(void) {
    shardloss_context *context = scratch_context(config_of(CALLERS_QUEUE));
    step *s = new_step(context, ROWS);
    CUgraphExec graphs[2];
    run_step(s, 1, false);
    begin_capture();
    scan(s);
    graphs[0] = end_capture();
    begin_capture();
    finish_and_emit(s);
    expect_status(context, shardloss_check(context), SHARDLOSS_INVALID_ARGUMENT, "CUDA graph");
    graphs[1] = end_capture();

    /* The context's workspace grows, under the graphs. */
    run_step(new_step(context, 200 * ROWS), 2, false);
    for (int seed = 3; seed < 5; seed++) {
        describe("seed %d", seed);
        fill(s, seed);
        tensor_set(s->labels, 0, 2, 99999);
        replay_step(s, graphs);
        expect_common_failure(context, shardloss_check(context), SHARDLOSS_INVALID_ARGUMENT,
                              "99999");
        tensors_after_call();
        expect_true(isnan(tensor_get(s->loss, 0, 0)) && tensor_get(s->gradient, 0, 0) == 0);
        fill(s, seed);
        replay_step(s, graphs);
        expect_ok(context, shardloss_check(context));
        tensors_after_call();
        expect_right(s, seed);
    }
}

/* A refused call leaves the capture whole. */
static void a_graph_replays_data_calls_and_refuses_those_that_wait(void) {
    rng random = {1};
    shardloss_context *context = scratch_context(config_of(CALLERS_QUEUE));
    dimensions dims = matrix(ROWS, WIDTH);
    tensor *heads[] = {random_tensor(&random, F32, dims, on_gpu()),
                       random_tensor(&random, F32, dims, on_gpu())};
    tensor *index = tensor_new(I32, (dimensions){1, {ROWS}, 0}, on_gpu());
    tensor *merged = tensor_new(F32, dims, on_gpu()), *copy = tensor_new(F32, dims, on_gpu());
    tensor *on_host = tensor_new(F32, dims, (layout){0});
    shardloss_event *events[3];
    begin_capture();
    expect_ok(context,
              shardloss_multiplex(context, (const DLTensor *[]){dl(heads[0]), dl(heads[1])}, 2,
                                  dl(index), dl(merged), &events[0]));
    expect_status(context, shardloss_zero(context, dl(merged), NULL), SHARDLOSS_INVALID_ARGUMENT,
                  "CUDA graph");
    expect_status(context, shardloss_readback(context, dl(merged), dl(on_host), &events[1]),
                  SHARDLOSS_INVALID_ARGUMENT, "CUDA graph");
    expect_ok(context, shardloss_copy(context, dl(merged), dl(copy), &events[2]));
    CUgraphExec graph = end_capture();
    shardloss_event_release(events[1]);
    for (int turn = 0; turn < 2; turn++) {
        for (int row = 0; row < ROWS; row++)
            tensor_set(index, 0, row, (row + turn) % 2);
        tensors_before_call();
        replay(graph);
        tensors_after_call();
        for (int row = 0; row < ROWS; row++)
            expect_column(copy, heads[(row + turn) % 2], row);
    }
    expect_completes(events[0]);
    expect_completes(events[2]);
}

/* Each call needs the one before. */
static void transfers_do_not_wait(void) {
    rng random = {2};
    shardloss_context *context = scratch_context(config_of(CALLERS_QUEUE));
    dimensions dims = matrix(ROWS, WIDTH);
    tensor *chain[] = {random_tensor(&random, F32, dims, (layout){0}),
                       tensor_new(F32, dims, on_gpu()),
                       tensor_new(F32, dims, (layout){.random = &random}),
                       tensor_new(F32, dims, on_gpu()), tensor_new(F32, dims, (layout){0})};
    shardloss_event *event = NULL;
    tensors_before_call();
    take_counts();
    for (size_t i = 1; i < COUNT(chain); i++) {
        shardloss_event_release(event);
        expect_ok(context, (i % 2 ? shardloss_upload : shardloss_readback)(
                               context, dl(chain[i - 1]), dl(chain[i]), &event));
    }
    while (!shardloss_event_done(event))
        sched_yield();
    expect_true(take_counts().waits == 0);
    expect_elements(chain[COUNT(chain) - 1], chain[0]);
    expect_completes(event);
}

typedef struct errand {
    shardloss_context *context;
    DLTensor *tensor;
    CUcontext before, after;
    shardloss_status status;
} errand;

static void *run_errand(void *argument) {
    errand *e = argument;
    require(!e->before || !cuda()->cuCtxPushCurrent_v2(e->before));
    e->status = shardloss_zero(e->context, e->tensor, NULL);
    require(!cuda()->cuCtxGetCurrent(&e->after));
    return NULL;
}

/* The thread has no context, and then the next GPU's. */
static void any_thread_may_call_and_keeps_its_context(void) {
    int count = 0;
    CUdevice other = 0;
    CUcontext contexts[2] = {NULL};
    require(!cuda()->cuDeviceGetCount(&count) &&
            !cuda()->cuDeviceGet(&other, (device_of_tensors().device_id + 1) % count) &&
            !cuda()->cuDevicePrimaryCtxRetain(&contexts[1], other));
    for (size_t i = 0; i < COUNT(contexts); i++) {
        tensor *t = tensor_new(F32, matrix(ROWS, WIDTH), on_gpu());
        errand e = {shared_context(CALLERS_QUEUE), dl(t), .before = contexts[i]};
        pthread_t thread;
        tensors_before_call();
        require(!pthread_create(&thread, NULL, run_errand, &e) && !pthread_join(thread, NULL));
        tensors_after_call();
        expect_true(e.status == SHARDLOSS_OK && e.after == e.before);
        expect_elements(t, NULL);
    }
}

static void other_gpus_are_refused(void) {
    shardloss_context *context = shared_context(CALLERS_QUEUE), *failed = NULL;
    DLTensor elsewhere = tensor_new(F32, matrix(ROWS, WIDTH), on_gpu())->dl;
    elsewhere.device.device_id++;
    expect_status(context, shardloss_zero(context, &elsewhere, NULL), SHARDLOSS_INVALID_ARGUMENT,
                  "on GPU");
    shardloss_config config = config_of(ONE_PROCESS);
    config.device = (DLDevice){kDLCUDA, 99};
    shardloss_status status = shardloss_context_create(&config, &failed);
    expect_status(failed, status, SHARDLOSS_INVALID_ARGUMENT, "no CUDA device 99");
    shardloss_context_destroy(failed);
}

/* The context's last stream is gone before it, and it leaves no memory behind. */
static void the_stream_may_change_and_go(void) {
    int64_t allocations = take_counts().live_allocations;
    shardloss_context *context = scratch_context(config_of(PLAIN_CONTEXT));
    expect_ok(context, shardloss_context_set_queue(context, stream()));
    run_step(new_step(context, ROWS), 1, false);
    cl_command_queue brief = new_queue(0);
    expect_ok(context, shardloss_context_set_queue(context, brief));
    release_queue(brief);
    release_scratch();
    expect_true(take_counts().live_allocations == allocations);
}

int main(int argc, char **argv) {
    require(on_cuda());
    const test tests[] = {TEST(a_warm_step_only_launches),
                          TEST(a_graph_replays_the_step),
                          TEST(a_graph_replays_data_calls_and_refuses_those_that_wait),
                          TEST(transfers_do_not_wait),
                          TEST(any_thread_may_call_and_keeps_its_context),
                          TEST(other_gpus_are_refused),
                          TEST(the_stream_may_change_and_go)};
    return run_once(argc, argv, tests, COUNT(tests));
}

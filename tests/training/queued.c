/* What the fused layer's queued form promises beyond the right answer. */
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../support/cuda.h"
#include "../support/memory.h"
#include "layer.h"

enum { ROWS = 30, VOCAB = 200, CHUNKS = 3 };

static layer *queued_layer(unsigned features, unsigned options) {
    layer_recipe wanted = {{2, {ROWS, VOCAB}, 1}, 8,     BF16,    features,
                           CALLERS_QUEUE,         false, options, QUEUED_CALL};
    layer *l = layer_new(&(rng){5}, wanted);
    l->linear.gather_rows = options & GATHERED ? ROWS : 0;
    l->linear.chunk_rows = ROWS / CHUNKS * (options & GATHERED ? world_ranks() : 1);
    return l;
}

/* Clears what a first call has left. */
static layer *warm_layer(unsigned features, unsigned options) {
    layer_run(queued_layer(features, options));
    layer *l = queued_layer(features, options);
    expect_ok(l->trial->context, layer_prepare(l));
    return l;
}

static shardloss_status call_behind_a_closed_gate(layer *l) {
    cl_context context;
    require(!clGetCommandQueueInfo(callers_queue(), CL_QUEUE_CONTEXT, sizeof(cl_context), &context,
                                   NULL));
    cl_event gate = clCreateUserEvent(context, NULL);
    require(gate && !clEnqueueBarrierWithWaitList(callers_queue(), 1, &gate, NULL));
    alarm(60);
    shardloss_status status = layer_call(l);
    alarm(0);
    require(!clSetUserEventStatus(gate, CL_COMPLETE) && !clReleaseEvent(gate));
    return status;
}

static shardloss_status capture_and_replay(layer *l) {
    CUstream stream = (CUstream)callers_queue();
    CUgraph graph;
    CUgraphExec ready;
    require(!CUDA(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_GLOBAL)));
    shardloss_status status = layer_call(l);
    require(!CUDA(cuStreamEndCapture(stream, &graph)));
    require(!CUDA(cuGraphInstantiateWithFlags(&ready, graph, 0)));
    require(!CUDA(cuGraphLaunch(ready, stream)) && !CUDA(cuStreamSynchronize(stream)));
    require(!CUDA(cuGraphExecDestroy(ready)) && !CUDA(cuGraphDestroy(graph)));
    return status;
}

/* A call that waited would hang behind the gate, or spoil the graph. */
static void a_warm_call_never_waits(void) {
    const unsigned cases[][2] = {{0, 0}, {ROW_UPSTREAM, TWO_PASSES | NORMALIZED}, {FORWARD_KL, 0}};
    /* PoCL 3's device without a thread pool deadlocks behind a gate. */
    if (strstr(info_of(shared_context(CALLERS_QUEUE)).device, "basic")) {
        set_for_this_test("SHARDLOSS_DEVICE", "pthread");
        close_shared_contexts();
    }
    for (size_t i = 0; i < COUNT(cases); i++) {
        describe("case %zu", i);
        layer *l = warm_layer(cases[i][0], cases[i][1]);
        tensors_before_call();
        expect_ok(l->trial->context,
                  (on_cuda() ? capture_and_replay : call_behind_a_closed_gate)(l));
        tensors_after_call();
        layer_check(l);
    }
}

/* Each of the test's own collectives makes one copy to the host. */
static void expect_messages(unsigned features, unsigned options, int64_t gathers) {
    layer *l = warm_layer(features, options);
    bool counts_waits = on_cuda() && cuda()->standin_take_counts;
    tensors_before_call();
    if (counts_waits)
        cuda()->standin_take_counts();
    expect_ok(l->trial->context, layer_call(l));
    expect_near("allgathers", 0, l->gathers, gathers, 0);
    expect_near("sums", 0, l->sums, 1, 0);
    if (counts_waits)
        expect_near("copies to the host", 0, cuda()->standin_take_counts().copies_to_host,
                    l->gathers + l->sums, 0);
    expect_ok(l->trial->context, shardloss_check(l->trial->context));
    tensors_after_call();
    release_scratch();
}

/* One more, at the start, compares the ranks' calls. */
static void one_combine_a_chunk(void) {
    expect_messages(0, 0, 1 + CHUNKS);
    expect_messages(ROW_UPSTREAM | ENTROPY | ARGMAX, TWO_PASSES, 1 + CHUNKS);
    expect_messages(0, GATHERED, 2 + CHUNKS);
    expect_messages(FORWARD_KL, 0, 1 + CHUNKS);
    expect_messages(JENSEN_SHANNON, 0, 1 + 2 * CHUNKS);
}

static void a_bad_label_gives_nan_and_no_gradient(void) {
    layer *l = queued_layer(0, 0);
    double labels[ROWS] = {[ROWS - 1] = VOCAB + 77};
    l->trial->problem.labels = dl(tensor_from(I64, (dimensions){1, {ROWS}, NO_AXIS},
                                              (layout){.queue = callers_queue()}, labels));
    expect_common_failure(l->trial->context, layer_watched_call(l), SHARDLOSS_INVALID_ARGUMENT,
                          "row 29|label 277");
    expect_true(isnan(tensor_get(l->totals, SHARDLOSS_TOTAL_LOSS, 0)));
    for (int part = HIDDEN; part <= WEIGHT; part++) {
        const tensor *gradient = l->gradients[part];
        for (int64_t at = 0; at < gradient->rows * gradient->columns; at++)
            expect_near("gradient", at,
                        tensor_get(gradient, at / gradient->columns, at % gradient->columns), 0, 0);
    }
    layer_run(queued_layer(0, 0));
}

static void a_small_workspace_is_refused(void) {
    for (int gathered = 0; gathered < 2; gathered++) {
        layer *l = queued_layer(0, gathered ? GATHERED : 0);
        expect_ok(l->trial->context, layer_prepare(l));
        l->steps.workspace->shape[0] = 64;
        layer_refused(l, "workspace");
    }
}

int main(int argc, char **argv) {
    const test tests[] = {
        TEST_AT(a_warm_call_never_waits, 1, 1),
        TEST_AT(one_combine_a_chunk, 2, 2),
        TEST_AT(a_bad_label_gives_nan_and_no_gradient, 2, 2),
        TEST_AT(a_small_workspace_is_refused, 2, 2),
    };
    setenv("SHARDLOSS_KERNEL_SHAPE", "gpu", 1); /* in the other, the host multiplies */
    return run_once(argc, argv, tests, COUNT(tests));
}

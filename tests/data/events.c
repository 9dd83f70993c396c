/* Order, lifetimes, failures and costs of the calls that do not wait. */
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#include "../support/interpose.h"
#include "common.h"

/* Three chunks of f32, which is more than there are slots. */
enum { ROWS = 1031, COLUMNS = 2213 };

static const layout by_columns = {.strides = (const int64_t[]){1, ROWS}};

static void release_user_event(void *event) {
    clReleaseEvent(event);
}

/* Nothing enqueued after this runs until the event is set. */
static cl_event hold(const shardloss_context *context) {
    cl_command_queue queue = info_of(context).queue;
    cl_context owner = NULL;
    require(!clGetCommandQueueInfo(queue, CL_QUEUE_CONTEXT, sizeof(cl_context), &owner, NULL));
    cl_event gate = clCreateUserEvent(owner, NULL);
    require(gate && !clEnqueueBarrierWithWaitList(queue, 1, &gate, NULL));
    defer(release_user_event, gate);
    return gate;
}

static void *open_soon(void *gate) {
    usleep(20000);
    clSetUserEventStatus(gate, CL_COMPLETE);
    return NULL;
}

/* Even a context's first calls, which build kernels and pin memory, must not wait for the queue. */
static void calls_return_while_the_queue_is_held(void) {
    SKIP_ON_CUDA();
    for (int setup = 0; setup <= OWN_MEMORY; setup++) {
        describe("setup %d", setup);
        rng random = {1};
        shardloss_context *context = context_for(setup);
        dimensions dims = matrix(ROWS, COLUMNS);
        layout remote = layout_on(context, NULL);
        tensor *source = random_tensor(&random, F32, dims, (layout){0});
        tensor *first = tensor_new(F32, dims, remote), *second = tensor_new(F32, dims, remote);
        tensor *turned = tensor_new(F32, dims, by_columns);
        tensor *direct = tensor_new(F32, dims, (layout){0});
        tensor *index = tensor_new(I32, (dimensions){1, {ROWS}, 0}, remote);
        tensors_before_call();
        cl_event gate = hold(context);

        /* Each call needs the one before, and the last would spoil them all. */
        shardloss_event *events[7] = {0};
        const DLTensor *inputs[] = {dl(second)};
        expect_ok(context, shardloss_upload(context, dl(source), dl(first), &events[0]));
        expect_ok(context, shardloss_readback(context, dl(first), dl(turned), &events[1]));
        expect_ok(context, shardloss_upload(context, dl(turned), dl(second), &events[2]));
        expect_ok(context, shardloss_zero(context, dl(index), &events[3]));
        expect_ok(context,
                  shardloss_multiplex(context, inputs, 1, dl(index), dl(direct), &events[4]));
        expect_ok(context, shardloss_readback(context, dl(second), dl(source), &events[5]));
        expect_ok(context, shardloss_zero(context, dl(first), &events[6]));
        usleep(20000);
        for (size_t i = 0; i < COUNT(events); i++)
            expect(!shardloss_event_done(events[i]), "event %zu is done too early", i);
        expect_only_written(NULL, 0);

        clSetUserEventStatus(gate, CL_COMPLETE);
        while (!shardloss_event_done(events[6]))
            usleep(1000);
        for (size_t i = 0; i < COUNT(events); i++) {
            expect_true(shardloss_event_done(events[i]));
            expect_completes(events[i]);
        }
        tensors_after_call();
        expect_elements(turned, source);
        expect_elements(direct, source);
        expect_elements(first, NULL);
        expect_only_written((tensor *[]){first, second, turned, direct, index}, 5);
        release_scratch();
    }
}

static void the_source_and_the_context_may_go_first(void) {
    SKIP_ON_CUDA();
    for (int setup = 0; setup <= OWN_MEMORY; setup++) {
        describe("setup %d", setup);
        rng random = {2};
        shardloss_config config = config_for(setup);
        shardloss_context *context = NULL;
        require(shardloss_context_create(&config, &context) == SHARDLOSS_OK);
        dimensions dims = matrix(ROWS, COLUMNS);
        tensor *source = random_tensor(&random, F32, dims, layout_on(context, NULL));
        tensor *turned = tensor_new(F32, dims, by_columns);
        tensor *direct = tensor_new(F32, dims, (layout){0});
        tensors_before_call();
        cl_event gate = hold(context);
        shardloss_event *kept = NULL, *dropped = NULL;
        expect_ok(context, shardloss_readback(context, dl(source), dl(direct), &kept));
        expect_ok(context, shardloss_readback(context, dl(source), dl(turned), &dropped));
        shardloss_event_release(dropped);
        clReleaseMemObject(source->buffer);
        source->buffer = NULL;

        pthread_t opener;
        require(pthread_create(&opener, NULL, open_soon, gate) == 0);
        shardloss_context_destroy(context);
        expect_elements(turned, source);
        expect_elements(direct, source);
        expect_completes(kept);
        pthread_join(opener, NULL);
        release_scratch();
    }
}

/* Both slots and the events are reused many times over, with nothing waited for in between. */
static void relay_case(shardloss_context *context, rng *random, int number) {
    enum { HOPS = 120 };
    (void)number;
    tensor *chain[HOPS] = {random_tensor(random, I32, matrix(9, 21), (layout){0})};
    for (int i = 1; i < HOPS; i++)
        chain[i] = tensor_new(I32, matrix(9, 21),
                              layout_on(i % 2 ? context : NULL, one_in(random, 2) ? random : NULL));
    tensors_before_call();
    for (int i = 1; i < HOPS; i++) {
        shardloss_event *event = NULL;
        expect_ok(context,
                  (i % 2 ? shardloss_upload : shardloss_readback)(
                      context, dl(chain[i - 1]), dl(chain[i]), i + 1 < HOPS ? &event : NULL));
        shardloss_event_release(event);
    }
    tensors_after_call();
    expect_elements(chain[HOPS - 1], chain[0]);
    expect_only_written(chain + 1, HOPS - 1);
}

static void transfers_keep_their_order(void) {
    for_each_setup(relay_case, 10);
}

static void failing_case(shardloss_context *context, rng *random, int number) {
    (void)number;
    tensor *source = random_tensor(random, F32, matrix(ROWS, 3), layout_on(context, NULL));
    tensor *target = tensor_new(F32, matrix(ROWS, 3), by_columns);
    shardloss_event *event = NULL;
    tensors_before_call();
    commands_fail = true;
    expect_ok(context, shardloss_readback(context, dl(source), dl(target), &event));
    expect_true(shardloss_event_wait(event) == SHARDLOSS_DEVICE_ERROR);
    commands_fail = false;
    expect_true(strstr(shardloss_event_message(event), "OpenCL error") != NULL);
    shardloss_event_release(event);
    expect_ok(context, shardloss_readback(context, dl(source), dl(target), NULL));
    expect_elements(target, source);
}

static void a_failure_in_the_queue_reaches_the_event(void) {
    SKIP_ON_CUDA();
    for_each_setup(failing_case, 1);
}

/* Host tensors in two layouts on a device with its own memory: this takes every allocation. */
static shardloss_status route_through_staging(shardloss_context *context, tensor *input,
                                              tensor *index, tensor *output) {
    shardloss_event *event = NULL;
    shardloss_status status = shardloss_multiplex(context, (const DLTensor *[]){dl(input)}, 1,
                                                  dl(index), dl(output), &event);
    expect_true(!event || shardloss_event_wait(event) == status);
    shardloss_event_release(event);
    return status;
}

static void each_failure_is_an_error_and_the_context_lives_on(void) {
    SKIP_ON_CUDA();
    const call_kind kinds[] = {HOST_ALLOCATION, DEVICE_ALLOCATION, KERNEL_BUILD, KERNEL_LAUNCH};
    for (size_t k = 0; k < COUNT(kinds); k++) {
        int64_t spared = 0;
        for (bool failed = true; failed; spared++) {
            describe("kind %d, after %lld", kinds[k], (long long)spared);
            rng random = {3};
            shardloss_context *context = context_for(OWN_MEMORY);
            tensor *input = random_tensor(&random, F32, matrix(ROWS, 3), by_columns);
            tensor *output = tensor_new(F32, matrix(ROWS, 3), by_columns);
            tensor *index = tensor_from(I32, (dimensions){1, {ROWS}, 0}, (layout){0},
                                        scratch(ROWS, sizeof(double)));
            start_failing(kinds[k], spared);
            shardloss_status status = route_through_staging(context, input, index, output);
            failed = stop_failing() > 0;
            expect_status(context, status,
                          !failed ? SHARDLOSS_OK
                          : k < 2 ? SHARDLOSS_OUT_OF_MEMORY
                                  : SHARDLOSS_DEVICE_ERROR,
                          "");
            expect_ok(context, route_through_staging(context, input, index, output));
            expect_elements(output, input);
            release_scratch();
        }
        expect_true(spared > 2);
    }
}

static void staging_is_bounded_and_reused(void) {
    enum { MOST_BYTES = 13 << 20 };
    shardloss_context *context = context_for(OWN_MEMORY);
    dimensions dims = matrix(ROWS, 4 * COLUMNS);
    tensor *source = tensor_new(F32, dims, layout_on(context, NULL));
    tensor *target = tensor_new(F32, dims, by_columns);
    tensors_before_call();
    for (int round = 0; round < 2; round++) {
        take_counts();
        expect_ok(context, shardloss_readback(context, dl(source), dl(target), NULL));
        expect_ok(context, shardloss_upload(context, dl(target), dl(source), NULL));
        call_counts counts = take_counts();
        expect(counts.bytes <= (round ? 0 : MOST_BYTES), "round %d allocated %lld bytes", round,
               (long long)counts.bytes);
        expect_true(round == 0 || counts.calls[KERNEL_BUILD] == 0);
    }
}

static void launches_do_not_grow_with_the_rows(void) {
    SKIP_ON_CUDA();
    shardloss_context *context = context_for(0);
    const int64_t rows[] = {50000, 50000, 3, 700};
    for (size_t i = 0; i < COUNT(rows); i++) {
        layout remote = layout_on(context, NULL);
        DLTensor *heads[] = {dl(tensor_new(F16, matrix(rows[i], 5), remote)),
                             dl(tensor_new(F16, matrix(rows[i], 5), remote))};
        tensor *merged = tensor_new(F16, matrix(rows[i], 5), remote);
        tensor *index = tensor_from(I64, (dimensions){1, {rows[i]}, 0}, remote,
                                    scratch(rows[i], sizeof(double)));
        tensors_before_call();
        take_counts();
        expect_ok(context, shardloss_multiplex(context, (const DLTensor *const *)heads, 2,
                                               dl(index), dl(merged), NULL));
        expect_ok(context,
                  shardloss_multiplex_grad(context, dl(merged), dl(index), heads, 2, NULL));
        call_counts counts = take_counts();
        /* Each call checks its index, then moves the rows. */
        expect_true(i == 0 || (counts.calls[KERNEL_LAUNCH] == 4 && counts.bytes == 0 &&
                               counts.calls[KERNEL_BUILD] == 0));
    }
}

/* Each tensor is nearly twice the limit. The index is on the host, and then on the device. */
static void host_tensors_may_exceed_the_buffer_limit(void) {
    SKIP_ON_CUDA();
    for (int setup = 0; setup < SETUPS; setup++) {
        describe("setup %d", setup);
        rng random = {6};
        faked_buffer_limit = 5 << 20;
        shardloss_context *context = context_for(setup);
        faked_buffer_limit = 0;
        dimensions dims = matrix(ROWS, COLUMNS);
        tensor *heads[] = {random_tensor(&random, F32, dims, (layout){0}),
                           random_tensor(&random, F32, dims, by_columns)};
        tensor *merged = tensor_new(F32, dims, (layout){0});
        tensor *gradient = tensor_new(F32, dims, (layout){0});
        tensor *index = tensor_new(I32, (dimensions){1, {ROWS}, 0},
                                   layout_on(setup & ONE_THREAD ? context : NULL, NULL));
        for (int row = 0; row < ROWS; row++)
            tensor_set(index, 0, row, one_in(&random, 2));
        tensors_before_call();
        expect_ok(context,
                  shardloss_multiplex(context, (const DLTensor *[]){dl(heads[0]), dl(heads[1])}, 2,
                                      dl(index), dl(merged), NULL));
        expect_ok(context, shardloss_multiplex_grad(context, dl(merged), dl(index),
                                                    (DLTensor *[]){NULL, dl(gradient)}, 2, NULL));
        for (int row = 0; row < ROWS; row++) {
            int head = (int)tensor_get(index, 0, row);
            expect_column(merged, heads[head], row);
            expect_column(gradient, head ? heads[1] : NULL, row);
        }
        expect_ok(context, shardloss_zero(context, dl(merged), NULL));
        expect_elements(merged, NULL);
        release_scratch();
    }
}

int main(int argc, char **argv) {
    static const test tests[] = {
        LOCAL_TEST(calls_return_while_the_queue_is_held),
        LOCAL_TEST(the_source_and_the_context_may_go_first),
        LOCAL_TEST(transfers_keep_their_order),
        LOCAL_TEST(each_failure_is_an_error_and_the_context_lives_on),
        LOCAL_TEST(staging_is_bounded_and_reused),
        LOCAL_TEST(launches_do_not_grow_with_the_rows),
        TEST_AT(host_tensors_may_exceed_the_buffer_limit, 1, 1),
        LOCAL_TEST(a_failure_in_the_queue_reaches_the_event),
    };
    return run_data_tests(argc, argv, tests, COUNT(tests));
}

#include "common.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

shardloss_config config_for(int setup) {
    shardloss_config config = config_of(ONE_PROCESS);
    config.separate_memory = setup & OWN_MEMORY;
    config.threads = setup & ONE_THREAD ? 1 : 0;
    return config;
}

shardloss_context *context_for(int setup) {
    return scratch_context(config_for(setup));
}

void for_each_setup(void (*run)(shardloss_context *, rng *, int), int cases) {
    for (int setup = 0; setup < (on_cuda() ? 1 : is_small_run() ? ONE_THREAD : SETUPS); setup++) {
        shardloss_config config = config_for(setup);
        shardloss_context *context = NULL;
        require(shardloss_context_create(&config, &context) == SHARDLOSS_OK);
        for (int i = 0; i < cases; i++) {
            rng random = {(uint64_t)(world_rank() * SETUPS + setup) << 32 | i};
            describe("setup %d, case %d", setup, i);
            run(context, &random, i);
            release_scratch();
        }
        shardloss_context_destroy(context);
    }
}

int run_data_tests(int argc, char **argv, const test *tests, size_t count) {
    setenv("POCL_MAX_PTHREAD_COUNT", "3", 0);
    setenv("POCL_CPU_MAX_CU_COUNT", "3", 0);
    return run_in_both_shapes(argc, argv, tests, count);
}

bool is_small_run(void) {
    return getenv("SHARDLOSS_TEST_SMALL") != NULL;
}

DLDataType draw_type(rng *random) {
    const DLDataType types[] = {
        F16, BF16, F32, F64, I32, I64, {kDLComplex, 64, 1}, {kDLComplex, 128, 1}, {kDLUInt, 8, 1}};
    return DRAW_FROM(random, types);
}

dimensions draw_dimensions(rng *random, int fewest_axes, int64_t most) {
    int axes = (int)draw_integer(random, fewest_axes, one_in(random, 3) ? MOST_AXES : 3);
    dimensions dims = {axes, {0}, axes ? 0 : NO_AXIS};
    int order[MOST_AXES];
    draw_order(random, order, axes);
    for (int i = 0; i < axes; i++) {
        int64_t longest = (int64_t)pow((double)most, draw_uniform(random, 0.8, 1.0) / (axes - i));
        int64_t length = draw_integer(random, 1, one_in(random, 5) ? 3 : 2 * longest);
        dims.length[order[i]] = one_in(random, 60) ? 0 : length;
        most = most / length + 1;
    }
    return dims;
}

dimensions matrix(int64_t rows, int64_t columns) {
    return (dimensions){2, {rows, columns}, 0};
}

layout layout_on(const shardloss_context *context, rng *random) {
    return (layout){.random = random, .queue = context ? info_of(context).queue : NULL};
}

tensor *random_tensor(rng *random, DLDataType type, dimensions dims, layout how) {
    tensor *t = tensor_new(type, dims, how);
    for (int64_t column = 0; column < t->columns; column++)
        for (int64_t row = 0; row < t->rows; row++) {
            uint64_t bits[2] = {draw_bits(random), type.bits > 64 ? draw_bits(random) : 0};
            memcpy(tensor_element(t, row, column), bits, type.bits / 8);
        }
    return t;
}

static bool same_element(const tensor *got, const tensor *want, int64_t row, int64_t column) {
    static const char zeros[16];
    if (want && want->dl.dtype.bits != got->dl.dtype.bits) {
        double a = tensor_get(got, row, column), b = tensor_get(want, row, column);
        return isnan(b) ? isnan(a) : a == b && !signbit(a) == !signbit(b);
    }
    return memcmp(tensor_element(got, row, column),
                  want ? tensor_element(want, row, column) : zeros, got->dl.dtype.bits / 8) == 0;
}

bool expect_column(const tensor *got, const tensor *want, int64_t column) {
    for (int64_t row = 0; row < got->rows; row++)
        if (!same_element(got, want, row, column))
            return expect(false, "element %lld of row %lld is wrong", (long long)row,
                          (long long)column);
    return true;
}

bool expect_elements(const tensor *got, const tensor *want) {
    for (int64_t column = 0; column < got->columns; column++)
        if (!expect_column(got, want, column))
            return false;
    return true;
}

void expect_completes(shardloss_event *event) {
    shardloss_status status = shardloss_event_wait(event);
    expect(status == SHARDLOSS_OK, "the event has status %d: %s", status,
           shardloss_event_message(event));
    expect_true(shardloss_event_done(event));
    shardloss_event_release(event);
}

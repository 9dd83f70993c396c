/* What differs from one run to the next must not reach the bits: where the tensors lie, and the
 * measured latency, which sets the tiles and so where the powers are kept. */
#include <math.h>
#include <string.h>

#include "../support/contexts.h"
#include "../support/numbers.h"
#include "../support/random.h"

enum { ROWS = 290, WIDTH = 4099, SHIFTS = 5 };

typedef struct variant {
    DLDataType type;
    double smoothing;
    bool in_place, from_log_softmax;
} variant;

static uint64_t digest_of_run(const variant *v, context_kind kind, const char *values, int shift) {
    size_t size = v->type.bits / 8, bytes = (size_t)ROWS * WIDTH * size;
    char *x = (char *)scratch(2 * bytes + 256, 1) + shift * size;
    char *out = v->in_place ? x : x + bytes + shift * size;
    memcpy(x, values, bytes);
    int64_t labels[ROWS], shape[] = {ROWS, WIDTH};
    for (int row = 0; row < ROWS; row++)
        labels[row] = row * 7919 % (WIDTH * world_ranks());
    DLTensor logits = {x, {kDLCPU, 0}, 2, v->type, shape, NULL, 0}, gradient = logits;
    gradient.data = out;
    shardloss_problem problem = SHARDLOSS_PROBLEM_INIT;
    problem.logits = &logits;
    problem.labels = &(DLTensor){labels, {kDLCPU, 0}, 1, I64, shape, NULL, 0};
    problem.label_smoothing = v->smoothing;
    shardloss_results results = SHARDLOSS_RESULTS_INIT;
    float losses[ROWS];
    results.row_loss = &(DLTensor){losses, {kDLCPU, 0}, 1, F32, shape, NULL, 0};
    shardloss_context *context = shared_context(kind);
    if (v->from_log_softmax) {
        expect_ok(context, shardloss_log_softmax(context, &problem, &results, &logits));
        problem.content = SHARDLOSS_LOG_SOFTMAX;
        expect_ok(context, shardloss_backward(context, &problem, NULL, 0, NULL, &gradient));
    } else {
        expect_ok(context, shardloss_loss_grad(context, &problem, NULL, &results, &gradient));
    }
    expect_true(isnan(losses[0]) && isfinite(losses[1]));
    return digest_bytes(digest_bytes(0, losses, sizeof losses), out, bytes);
}

static void same_bits(void) {
    const variant *v = test_parameter();
    size_t size = v->type.bits / 8;
    char *values = scratch((size_t)ROWS * WIDTH, size);
    rng random = {world_rank()};
    for (size_t i = 0; i < (size_t)ROWS * WIDTH; i++)
        store_number(v->type, values + i * size, (double)draw_integer(&random, -9000, 9000) / 997);
    values[0] = values[1] = values[2] = values[3] = (char)0xff; /* a NaN with a payload */
    /* The gpu shape's sums follow the 16-byte boundaries, which allocators keep to. */
    int step = test_shape() == SHARDLOSS_SHAPE_CPU ? 3 : 16 / (int)size;
    uint64_t first = digest_of_run(v, FAST_LINK, values, 0);
    for (int shift = 0; shift < SHIFTS; shift++)
        expect(digest_of_run(v, shift % 2 ? FAST_LINK : SLOW_LINK, values, step * shift) == first,
               "other bits %d elements on", step * shift);
}

int main(int argc, char **argv) {
    const test tests[] = {
        {"f32_in_place", same_bits, &(variant){F32, 0, true, false}, 1, 3},
        {"f32_separate", same_bits, &(variant){F32, 0.1, false, false}, 1, 3},
        {"bf16_in_place", same_bits, &(variant){BF16, 0, true, false}, 1, 3},
        {"f32_from_log_softmax", same_bits, &(variant){F32, 0.1, true, true}, 1, 3},
    };
    return run_in_both_shapes(argc, argv, tests, COUNT(tests));
}

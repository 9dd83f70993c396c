/* Creating a context. It stands above the operations, because it tries a GPU by using them. */
#include <math.h>
#include <stdlib.h>

#include <shardloss/loss.h>

#include "src/context/context.h"

/* A row is longer than one pass of a group, and odd, so that rows start at every alignment. */
enum { ROWS = 3, CLASSES = 4099, PERIOD = 7 };

typedef struct trial {
    float logits[ROWS][CLASSES];
    float losses[ROWS];
} trial;

static const int64_t labels[ROWS] = {0, CLASSES / 2, CLASSES - 1};

/* The logits are the logarithms of these, so a class's probability is its share of them. */
static double weight(int row, int64_t column) {
    return (double)(1 + (row + column) % PERIOD);
}

static bool is_near(double got, double want) {
    return fabs(got - want) <= 1e-4 * fabs(want);
}

static bool row_is_right(const trial *t, int row) {
    double sum = 0;
    for (int i = 0; i < CLASSES; i++)
        sum += weight(row, i);
    bool right = is_near(t->losses[row], log(sum / weight(row, labels[row])));
    for (int i = 0; i < CLASSES; i++)
        right &= is_near(t->logits[row][i], weight(row, i) / sum - (i == labels[row]));
    return right;
}

/* Leaves the losses, and the gradient in place of the logits. */
static shardloss_status solve(shardloss_context *context, trial *t) {
    for (int row = 0; row < ROWS; row++)
        for (int i = 0; i < CLASSES; i++)
            t->logits[row][i] = (float)log(weight(row, i));
    int64_t shape[] = {ROWS, CLASSES};
    const DLDevice host = {kDLCPU, 0};
    DLTensor logits = {t->logits, host, 2, {kDLFloat, 32, 1}, shape, NULL, 0};
    DLTensor losses = {t->losses, host, 1, {kDLFloat, 32, 1}, shape, NULL, 0};
    DLTensor label_tensor = {(void *)labels, host, 1, {kDLInt, 64, 1}, shape, NULL, 0};
    shardloss_problem problem = SHARDLOSS_PROBLEM_INIT;
    problem.logits = &logits;
    problem.labels = &label_tensor;
    problem.reduction = SHARDLOSS_SUM;
    shardloss_results results = SHARDLOSS_RESULTS_INIT;
    results.row_loss = &losses;
    return shardloss_loss_grad(context, &problem, NULL, &results, &logits);
}

/* On one rank and in the side queue, so that it sends nothing and waits for no work of the
 * caller's. */
static void try_device(const sl_device *device, sl_error *error) {
    shardloss_config config = SHARDLOSS_CONFIG_INIT;
    config.queue = device->side_queue;
    config.device = device->tensor_device;
    config.kernel_shape = device->gpu_shape ? SHARDLOSS_SHAPE_GPU : SHARDLOSS_SHAPE_CPU;
    shardloss_context alone = {0};
    sl_scratch memory = {0};
    if (!sl_scratch_reserve(&memory, sizeof(trial), error))
        return;
    bool right = sl_context_open(&alone, &config) && alone.error.status == SHARDLOSS_OK &&
                 solve(&alone, memory.data) == SHARDLOSS_OK;
    for (int row = 0; right && row < ROWS; row++)
        right = row_is_right(memory.data, row);
    if (!right)
        sl_set_error(error,
                     alone.error.status == SHARDLOSS_OUT_OF_MEMORY ? SHARDLOSS_OUT_OF_MEMORY
                                                                   : SHARDLOSS_DEVICE_ERROR,
                     "%s (%s) failed on a known problem, so it is not used: %s", device->name,
                     device->platform, alone.error.status ? alone.error.message : "wrong answer");
    sl_context_close(&alone);
    sl_scratch_free(&memory);
}

static void start(shardloss_context *context, const shardloss_config *config) {
    if (sl_context_open(context, config)) {
        const sl_device *device = &context->device;
        if (context->error.status == SHARDLOSS_OK && device->is_gpu && !device->is_simulator)
            try_device(device, &context->error);
        sl_agree_on_error(context);
    }
    context->failed = context->error.status != SHARDLOSS_OK;
}

shardloss_status shardloss_context_create(const shardloss_config *config,
                                          shardloss_context **context) {
    if (!context)
        return SHARDLOSS_INVALID_ARGUMENT;
    *context = calloc(1, sizeof **context);
    if (*context) {
        start(*context, config);
        return (*context)->error.status;
    }
    /* The other ranks must still hear of it. */
    shardloss_context spare = {
        .error = {SHARDLOSS_OUT_OF_MEMORY, "cannot allocate memory for a context"}};
    start(&spare, config);
    sl_context_close(&spare);
    return SHARDLOSS_OUT_OF_MEMORY;
}

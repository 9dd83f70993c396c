/* Preloaded into the program, this spoils one f32 output in host memory. $CORRUPT_WHAT names it,
 * and its last entry is multiplied by $CORRUPT_FACTOR. A zero fill always misses its last row. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include <shardloss.h>

#define REAL(function) ((__typeof__(function) *)dlsym(RTLD_NEXT, #function))

static void spoil(const char *name, const DLTensor *tensor) {
    const char *what = getenv("CORRUPT_WHAT"), *factor = getenv("CORRUPT_FACTOR");
    if (!what || !factor || strcmp(what, name) != 0)
        return;
    int64_t last = 0;
    for (int axis = 0; axis < tensor->ndim; axis++)
        last += (tensor->shape[axis] - 1) * tensor->strides[axis];
    ((float *)tensor->data)[last] *= strtof(factor, NULL);
}

shardloss_status shardloss_loss_grad(shardloss_context *context, const shardloss_problem *problem,
                                     const shardloss_upstream *upstream, shardloss_results *results,
                                     DLTensor *gradient) {
    shardloss_status status =
        REAL(shardloss_loss_grad)(context, problem, upstream, results, gradient);
    spoil("gradient", gradient);
    spoil("row_loss", results->row_loss);
    return status;
}

shardloss_status shardloss_emit(shardloss_context *context, const shardloss_problem *problem,
                                const shardloss_upstream *upstream, const shardloss_steps *steps,
                                DLTensor *output) {
    shardloss_status status = REAL(shardloss_emit)(context, problem, upstream, steps, output);
    shardloss_wait(context);
    spoil("queued_gradient", output);
    return status;
}

shardloss_status shardloss_softmax(shardloss_context *context, const shardloss_problem *problem,
                                   shardloss_results *results, DLTensor *output) {
    shardloss_status status = REAL(shardloss_softmax)(context, problem, results, output);
    spoil("softmax", output);
    return status;
}

shardloss_status shardloss_topk(shardloss_context *context, const shardloss_problem *problem,
                                int64_t k, DLTensor *classes, DLTensor *log_probs) {
    shardloss_status status = REAL(shardloss_topk)(context, problem, k, classes, log_probs);
    spoil("topk", log_probs);
    return status;
}

shardloss_status shardloss_linear_loss(shardloss_context *context, const shardloss_linear *layer,
                                       const shardloss_problem *problem,
                                       const shardloss_upstream *upstream,
                                       shardloss_results *results) {
    shardloss_status status =
        REAL(shardloss_linear_loss)(context, layer, problem, upstream, results);
    spoil("hidden_gradient", layer->hidden_gradient);
    spoil("weight_gradient", layer->weight_gradient);
    return status;
}

shardloss_status shardloss_zero(shardloss_context *context, DLTensor *tensor,
                                shardloss_event **event) {
    int64_t shape[] = {tensor->shape[0] - 1, tensor->shape[1]};
    DLTensor all_but_a_row = *tensor;
    all_but_a_row.shape = shape;
    return REAL(shardloss_zero)(context, &all_but_a_row, event);
}

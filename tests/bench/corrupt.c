/* Preloaded into the program, this spoils one output of each shardloss_loss_grad on f32 host
 * logits: $CORRUPT_WHAT (gradient or row_loss) has its last entry multiplied by $CORRUPT_FACTOR. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include <shardloss.h>

shardloss_status shardloss_loss_grad(shardloss_context *context, const shardloss_problem *problem,
                                     const shardloss_upstream *upstream, shardloss_results *results,
                                     DLTensor *gradient) {
    __typeof__(shardloss_loss_grad) *real = dlsym(RTLD_NEXT, "shardloss_loss_grad");
    const char *what = getenv("CORRUPT_WHAT"), *factor = getenv("CORRUPT_FACTOR");
    if (!real || !what || !factor)
        abort();
    shardloss_status status = real(context, problem, upstream, results, gradient);
    const DLTensor *tensor = strcmp(what, "gradient") == 0 ? gradient : results->row_loss;
    int64_t last = 0;
    for (int axis = 0; axis < tensor->ndim; axis++)
        last += (tensor->shape[axis] - 1) * tensor->strides[axis];
    ((float *)tensor->data)[last] *= strtof(factor, NULL);
    return status;
}

/* Scaling a finished gradient, which is then rounded for the first time. */
#include <string.h>

#include <shardloss/training.h>

#include "src/training/reach.h"

enum { FACTOR, GRADIENT, REST, OUTPUT, TENSORS };

static bool check(const sl_staged *tensors, sl_error *error) {
    const sl_tensor *factor = &tensors[FACTOR].given, *gradient = &tensors[GRADIENT].given;
    const sl_tensor *rest = &tensors[REST].given, *output = &tensors[OUTPUT].given;
    if (!factor->name || !gradient->name || !output->name)
        return sl_invalid(error, "scaling needs a factor, a gradient and an output");
    if (!sl_check_matrix_type(factor, error) || !sl_check_matrix_type(gradient, error) ||
        !sl_check_matrix_type(output, error))
        return false;
    if (factor->elements != 1 || factor->element_bytes != 4)
        return sl_invalid(error, "factor: it must be one f32 number");
    if (!rest->name && gradient->element_bytes != 4)
        return sl_invalid(error, "gradient: without a rest it must be f32");
    if (!sl_same_shape(output, gradient))
        return sl_invalid(error, "output: shape %s differs from the gradient's %s",
                          sl_shape_of(output).text, sl_shape_of(gradient).text);
    bool in_place = sl_same_view(output, gradient);
    for (int i = 0; i < OUTPUT; i++)
        if (!(i == GRADIENT && in_place) && sl_may_overlap(output, &tensors[i].given))
            return sl_invalid(error, "output overlaps %s", tensors[i].given.name);
    return sl_check_rest(rest, gradient, error) && sl_tensor_check_writable(output, error);
}

static void scale(shardloss_context *context, sl_staged *tensors) {
    sl_reach reach;
    if (!sl_reach_open(&reach, context, sl_all_on_host(tensors, TENSORS)))
        return;
    sl_matrix matrices[TENSORS];
    sl_row_map maps[TENSORS];
    for (int i = 0; i < TENSORS; i++) {
        sl_stage(&reach, &tensors[i], i, i != OUTPUT);
        const sl_tensor *near = &tensors[i].near;
        matrices[i] = sl_matrix_of(near, (int)sl_max(0, near->axes - 1), (sl_picks){0}, &maps[i]);
    }
    sl_conversion scaling = {.from = matrices[GRADIENT],
                             .row_factors = matrices[FACTOR],
                             .rest = matrices[REST],
                             .to = matrices[OUTPUT]};
    if (scaling.rest.type)
        scaling.from.type = MATRIX_SPLIT;
    /* A conversion follows one map. */
    if (scaling.from.map && scaling.to.map &&
        memcmp(&maps[GRADIENT].rows, &maps[OUTPUT].rows, sizeof(row_map)) != 0)
        sl_set_error(&context->error, SHARDLOSS_INVALID_ARGUMENT,
                     "the gradient and the output must have the same strides, or one be packed");
    sl_await_queue(&reach);
    sl_convert(&reach.algebra, scaling);
    sl_write_back(&reach, &tensors[OUTPUT]);
}

shardloss_status shardloss_scale_gradient(shardloss_context *context, const DLTensor *factor,
                                          const DLTensor *gradient, const DLTensor *rest,
                                          DLTensor *output) {
    if (!sl_usable(context))
        return SHARDLOSS_INVALID_ARGUMENT;
    static const char *const names[] = {"factor", "gradient", "rest", "output"};
    const DLTensor *given[] = {factor, gradient, rest, output};
    sl_error *error = sl_begin_local(context);
    sl_staged tensors[TENSORS];
    bool ok = true;
    for (int i = 0; ok && i < TENSORS; i++)
        ok = sl_tensor_read(&context->device, given[i], names[i], &tensors[i].given, error);
    if (ok && check(tensors, error))
        scale(context, tensors);
    return error->status;
}

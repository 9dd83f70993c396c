/* The AdamW step: check, and one pass. */
#include "src/training/adamw.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>

bool sl_read_adamw(const shardloss_adamw *given, shardloss_adamw *s, sl_error *error) {
    *s = (shardloss_adamw)SHARDLOSS_ADAMW_INIT;
    if (!sl_read_struct(s, sizeof *s, given, "shardloss_adamw", error))
        return false;
    if (s->step < 1)
        return sl_invalid(error, "step is %" PRId64 "; steps are counted from 1", s->step);
    if (!(s->beta1 >= 0 && s->beta1 < 1 && s->beta2 >= 0 && s->beta2 < 1))
        return sl_invalid(error, "beta1 is %g and beta2 is %g; each must be in [0, 1)", s->beta1,
                          s->beta2);
    if (!(s->epsilon >= FLT_MIN && s->epsilon <= FLT_MAX))
        return sl_invalid(error, "epsilon is %g; it must be positive and finite in f32",
                          s->epsilon);
    return (s->learning_rate >= 0 && s->learning_rate < INFINITY && s->weight_decay >= 0 &&
            s->weight_decay < INFINITY) ||
           sl_invalid(error,
                      "learning_rate is %g and weight_decay is %g; each must be finite and not "
                      "negative",
                      s->learning_rate, s->weight_decay);
}

adamw_factors sl_adamw_factors(const shardloss_adamw *s) {
    double step = (double)s->step;
    return (adamw_factors){.keep = (float)(1 - s->learning_rate * s->weight_decay),
                           .first_share = (float)(1 - s->beta1),
                           .second_share = (float)(1 - s->beta2),
                           .beta2 = (float)s->beta2,
                           .step_size = (float)(s->learning_rate / (1 - pow(s->beta1, step))),
                           .second_gain = (float)(1 / sqrt(1 - pow(s->beta2, step))),
                           .epsilon = (float)s->epsilon};
}

bool sl_check_adamw_tensor(const sl_tensor *tensor, const char *name, const sl_tensor *model,
                           sl_error *error) {
    if (!tensor->name)
        return sl_invalid(error, "%s is NULL", name);
    if (tensor->type.code != kDLFloat || tensor->type.bits != 32)
        return sl_invalid(error, "%s: the type must be f32", name);
    if (!sl_same_shape(tensor, model))
        return sl_invalid(error, "%s: its shape is %s, and must be %s", name,
                          sl_shape_of(tensor).text, sl_shape_of(model).text);
    return sl_check_packed(tensor, error);
}

static bool read_tensors(shardloss_context *context, const DLTensor *const *given,
                         const sl_tensor *rows, sl_staged *tensors) {
    static const char *const names[] = {"parameter", "gradient", "first_moment", "second_moment"};
    sl_error *error = &context->error;
    for (int i = 0; i < ADAMW_MATRICES; i++) {
        sl_tensor *tensor = &tensors[i].given;
        if (!sl_tensor_read(&context->device, given[i], names[i], tensor, error))
            return false;
        sl_tensor model = tensors[ADAMW_PARAMETER].given;
        if (i == ADAMW_GRADIENT && rows->name)
            model.shape[0] = rows->elements;
        if (!sl_check_adamw_tensor(tensor, names[i], &model, error))
            return false;
        for (int other = 0; other < i; other++)
            if (sl_may_overlap(tensor, &tensors[other].given))
                return sl_invalid(error, "%s overlaps %s", names[i], names[other]);
    }
    return !rows->name || tensors[ADAMW_PARAMETER].given.axes > 0 ||
           sl_invalid(error, "there are rows to update, but the parameter has no axis");
}

/* A packed tensor as [its first axis, the rest], or as one long row. */
static sl_matrix as_matrix(sl_tensor tensor, bool by_rows, sl_picks picks, sl_row_map *map) {
    int64_t rows = by_rows ? tensor.shape[0] : 1, columns = rows ? tensor.elements / rows : 0;
    tensor.axes = 2;
    tensor.shape[0] = rows;
    tensor.shape[1] = tensor.strides[0] = columns;
    tensor.strides[1] = 1;
    return sl_matrix_of(&tensor, 1, picks, map);
}

/* Tensors that are all on the host stay there. */
static void update(shardloss_context *context, const shardloss_adamw *settings,
                   const sl_tensor *rows, sl_staged *tensors) {
    sl_reach reach;
    if (!sl_reach_open(&reach, context, sl_all_on_host(tensors, ADAMW_MATRICES)))
        return;
    sl_picks picks = sl_stage_picks(&reach, rows, tensors[ADAMW_PARAMETER].given.shape[0]);
    sl_matrix matrices[ADAMW_MATRICES];
    sl_row_map maps[ADAMW_MATRICES];
    for (int i = 0; i < ADAMW_MATRICES; i++) {
        sl_stage(&reach, &tensors[i], i, true);
        matrices[i] = as_matrix(tensors[i].near, picks.is_set,
                                i == ADAMW_GRADIENT ? (sl_picks){0} : picks, &maps[i]);
    }
    sl_await_queue(&reach);
    sl_adamw(&reach.algebra, sl_adamw_factors(settings), matrices);
    for (int i = 0; i < ADAMW_MATRICES; i++)
        if (i != ADAMW_GRADIENT)
            sl_write_back(&reach, &tensors[i]);
    sl_device_finish(&context->device, &context->error);
}

shardloss_status shardloss_adamw_step(shardloss_context *context, const shardloss_adamw *settings,
                                      DLTensor *parameter, const DLTensor *gradient,
                                      DLTensor *first_moment, DLTensor *second_moment) {
    if (!sl_usable(context))
        return SHARDLOSS_INVALID_ARGUMENT;
    const DLTensor *given[] = {parameter, gradient, first_moment, second_moment};
    sl_error *error = sl_begin_local(context);
    shardloss_adamw s;
    sl_tensor rows;
    sl_staged tensors[ADAMW_MATRICES];
    if (sl_read_adamw(settings, &s, error) &&
        sl_tensor_read(&context->device, s.rows, "rows", &rows, error) &&
        read_tensors(context, given, &rows, tensors))
        update(context, &s, &rows, tensors);
    return error->status;
}

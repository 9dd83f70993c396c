/* The AdamW step: check, and one launch. */
#include <float.h>
#include <inttypes.h>

#include <shardloss/training.h>

#include "kernels/embedded.h"
#include "src/training/reach.h"

/* A launch on several threads costs about as much as this many parameters. */
enum { WORTH_A_GROUP = 1 << 14 };

static const char *const sources[] = {job_h, training_h, adamw_cl, NULL};
static const sl_program program = {"adamw", sources, sizeof(adamw_job), ADAMW_TENSORS};

static bool check_settings(const shardloss_adamw *s, sl_error *error) {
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

static bool check_tensor(const sl_staged *tensors, int which, sl_error *error) {
    const sl_tensor *tensor = &tensors[which].given, *parameter = &tensors[ADAMW_PARAMETER].given;
    sl_tensor packed = sl_tensor_packed(tensor, NULL, NULL);
    if (tensor->type.code != kDLFloat || tensor->type.bits != 32)
        return sl_invalid(error, "%s: the type must be f32", tensor->name);
    if (!sl_same_shape(tensor, parameter))
        return sl_invalid(error, "%s: shape %s differs from the parameter's %s", tensor->name,
                          sl_shape_of(tensor).text, sl_shape_of(parameter).text);
    if (tensor->elements && memcmp(tensor->strides, packed.strides, sizeof packed.strides) != 0)
        return sl_invalid(error, "%s: it must be packed in row-major order", tensor->name);
    for (int other = 0; other < which; other++)
        if (sl_may_overlap(tensor, &tensors[other].given))
            return sl_invalid(error, "%s overlaps %s", tensor->name, tensors[other].given.name);
    return true;
}

static adamw_job job_of(const shardloss_adamw *s, int64_t count) {
    double step = (double)s->step;
    return (adamw_job){.count = count,
                       .keep = (float)(1 - s->learning_rate * s->weight_decay),
                       .first_share = (float)(1 - s->beta1),
                       .second_share = (float)(1 - s->beta2),
                       .beta2 = (float)s->beta2,
                       .step_size = (float)(s->learning_rate / (1 - pow(s->beta1, step))),
                       .second_gain = (float)(1 / sqrt(1 - pow(s->beta2, step))),
                       .epsilon = (float)s->epsilon};
}

static void update(shardloss_context *context, const shardloss_adamw *settings,
                   sl_staged *tensors) {
    sl_device *device = &context->device;
    sl_error *error = &context->error;
    adamw_job j = job_of(settings, tensors->given.elements);
    sl_memory buffers[ADAMW_TENSORS];
    sl_kernel *kernel;
    if (j.count == 0 || !sl_kernel_get(device, &program, "", &kernel, error))
        return;
    for (int i = 0; i < ADAMW_TENSORS; i++) {
        if (!sl_stage(context, &tensors[i], false, true,
                      &context->workspace.training.adamw_copies[i]))
            return;
        buffers[i] = tensors[i].near.memory;
        j.offsets[i] = tensors[i].near.offset / (int64_t)sizeof(float);
    }
    bool ok = sl_kernel_launch(device, kernel, &j, buffers, j.count / WORTH_A_GROUP, error) &&
              sl_device_finish(device, error);
    for (int i = 0; ok && i < ADAMW_TENSORS; i++)
        ok = i == ADAMW_GRADIENT || sl_write_back(context, &tensors[i]);
}

shardloss_status shardloss_adamw_step(shardloss_context *context, const shardloss_adamw *settings,
                                      DLTensor *parameter, const DLTensor *gradient,
                                      DLTensor *first_moment, DLTensor *second_moment) {
    if (!sl_usable(context))
        return SHARDLOSS_INVALID_ARGUMENT;
    static const char *const names[] = {"parameter", "gradient", "first_moment", "second_moment"};
    const DLTensor *given[] = {parameter, gradient, first_moment, second_moment};
    sl_error *error = sl_begin_local(context);
    shardloss_adamw s = SHARDLOSS_ADAMW_INIT;
    sl_staged tensors[ADAMW_TENSORS] = {0};
    bool ok = sl_read_struct(&s, sizeof s, settings, "shardloss_adamw", error) &&
              check_settings(&s, error);
    for (int i = 0; ok && i < ADAMW_TENSORS; i++)
        ok = (given[i] || sl_invalid(error, "%s is NULL", names[i])) &&
             sl_tensor_read(&context->device, given[i], names[i], &tensors[i].given, error) &&
             check_tensor(tensors, i, error);
    if (ok)
        update(context, &s, tensors);
    for (int i = 0; i < ADAMW_TENSORS; i++)
        sl_unstage(&tensors[i]);
    return error->status;
}

#include "src/loss/lists.h"

#include "src/data/copy.h"

/* One run of a host tensor's last axis. */
typedef struct run {
    char *first;
    int64_t length, step; /* step in bytes */
} run;

static run run_at(const sl_tensor *tensor, int64_t element) {
    int last = tensor->axes - 1;
    if (last < 0)
        return (run){tensor->host, 1, 0};
    /* A last axis of length 1 would make runs of one. */
    while (last > 0 && tensor->shape[last] == 1)
        last--;
    int64_t offset = 0, rest = element / tensor->shape[last];
    for (int axis = last - 1; axis >= 0; rest /= tensor->shape[axis--])
        offset += rest % tensor->shape[axis] * tensor->strides[axis];
    return (run){tensor->host + offset * tensor->element_bytes, tensor->shape[last],
                 tensor->strides[last] * tensor->element_bytes};
}

static int64_t integer_at(const void *at, DLDataType type) {
    bool is_signed = type.code == kDLInt;
    switch (type.bits) {
    case 8:
        return is_signed ? *(const int8_t *)at : *(const uint8_t *)at;
    case 16:
        return is_signed ? *(const int16_t *)at : *(const uint16_t *)at;
    case 32:
        return is_signed ? (int64_t) * (const int32_t *)at : (int64_t) * (const uint32_t *)at;
    default: /* an unsigned label past int64 must stay out of range */
        return is_signed || *(const int64_t *)at >= 0 ? *(const int64_t *)at : INT64_MAX;
    }
}

static double number_at(const void *at, DLDataType type) {
    if (type.code == kDLInt || type.code == kDLUInt)
        return (double)integer_at(at, type);
    if (type.bits > 16)
        return type.bits == 32 ? *(const float *)at : *(const double *)at;
    return sl_widen_half(*(const uint16_t *)at, type.code == kDLBfloat);
}

static bool reserve_bounce(shardloss_context *context, const sl_tensor *tensor) {
    return !tensor->memory ||
           sl_scratch_reserve(&context->workspace.bounce, tensor->elements * tensor->element_bytes,
                              &context->error);
}

static sl_tensor on_host(shardloss_context *context, const sl_tensor *tensor) {
    return tensor->memory ? sl_tensor_packed(tensor, context->workspace.bounce.data, NULL)
                          : *tensor;
}

bool sl_list_reserve(shardloss_context *context, const sl_tensor *tensor, sl_scratch *list) {
    return sl_scratch_reserve(list, tensor->elements * sizeof(double), &context->error) &&
           reserve_bounce(context, tensor);
}

bool sl_list_read(shardloss_context *context, const sl_tensor *tensor, bool integers,
                  sl_scratch *list) {
    if (!sl_list_reserve(context, tensor, list))
        return false;
    sl_tensor source = on_host(context, tensor);
    if (tensor->memory && !sl_copy(context, tensor, &source, &context->error))
        return false;
    DLDataType type = source.type;
    for (int64_t done = 0; done < source.elements;) {
        run r = run_at(&source, done);
        if (integers)
            for (int64_t i = 0; i < r.length; i++)
                ((int64_t *)list->data)[done + i] = integer_at(r.first + i * r.step, type);
        else
            for (int64_t i = 0; i < r.length; i++)
                ((double *)list->data)[done + i] = number_at(r.first + i * r.step, type);
        done += r.length;
    }
    return true;
}

bool sl_list_write(shardloss_context *context, const sl_scratch *list, const sl_tensor *tensor) {
    sl_tensor target = on_host(context, tensor);
    const double *numbers = list->data;
    for (int64_t done = 0; done < target.elements;) {
        run r = run_at(&target, done);
        for (int64_t i = 0; i < r.length; i++, done++)
            if (target.element_bytes == sizeof(float))
                *(float *)(r.first + i * r.step) = (float)numbers[done];
            else
                memcpy(r.first + i * r.step, &numbers[done], sizeof(double));
    }
    return !tensor->memory || sl_copy(context, &target, tensor, &context->error);
}

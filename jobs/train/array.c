#include "train/array.h"

enum { PIECE = 1 << 20 /* floats */ };

static int64_t row_length(const struct shape *shape) {
    return shape->ndim > 1 ? shape->length[1] : 1;
}

static int64_t rows_in_piece(const struct shape *shape, int64_t first) {
    int64_t most = (PIECE + row_length(shape) - 1) / row_length(shape);
    return shape->length[0] - first < most ? shape->length[0] - first : most;
}

bool array_create(struct array *array, struct job *job, shardloss_context *context,
                  const struct shape *shape) {
    shardloss_info device = SHARDLOSS_INFO_INIT;
    shardloss_context_info(context, &device);
    *array = (struct array){job, context, *shape,
                            .on_device = !device.shares_host_memory ||
                                         device.kernel_shape == SHARDLOSS_SHAPE_GPU};
    struct layout host = {.type = TYPE_F32, .shape = *shape};
    if (array->on_device)
        host.shape.length[0] = rows_in_piece(shape, 0);
    layout_pack(&host, false);
    if (!block_prepare(&array->host, &host, &host.shape, &job->failure))
        return false;
    array->tensor = host_tensor(array->on_device ? NULL : array->host.tensor.data, TYPE_F32,
                                shape->ndim, array->shape.length);
    size_t bytes = shape_elements(shape) * sizeof(float);
    return (!array->on_device ||
            job_check(job, context, shardloss_allocate(context, bytes, &array->tensor))) &&
           job_check(job, context, shardloss_zero(context, &array->tensor, NULL));
}

void array_free(struct array *array) {
    block_free(&array->host);
    if (array->on_device)
        shardloss_free(array->context, &array->tensor);
}

bool array_next_piece(const struct array *array, struct piece *piece) {
    int64_t first = piece->box.start[0] + piece->box.shape.length[0];
    piece->box = (struct box){array->shape, {first}};
    piece->box.shape.length[0] = rows_in_piece(&array->shape, first);
    piece->count = shape_elements(&piece->box.shape);
    piece->values = array->host.tensor.data;
    if (!array->on_device)
        piece->values += first * row_length(&array->shape);
    return piece->count > 0;
}

static bool transfer(struct array *array, struct piece *piece, bool to_device) {
    struct shape *shape = &piece->box.shape;
    DLTensor host = host_tensor(piece->values, TYPE_F32, shape->ndim, shape->length);
    DLTensor device = array->tensor;
    device.shape = shape->length;
    device.byte_offset += piece->box.start[0] * row_length(shape) * sizeof(float);
    return job_check(array->job, array->context,
                     to_device ? shardloss_upload(array->context, &host, &device, NULL)
                               : shardloss_readback(array->context, &device, &host, NULL));
}

bool array_fetch(struct array *array, struct piece *piece) {
    return !array->on_device || transfer(array, piece, false);
}

bool array_store(struct array *array, struct piece *piece) {
    return !array->on_device || transfer(array, piece, true);
}

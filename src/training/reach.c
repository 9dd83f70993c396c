#include "src/training/reach.h"

#include <inttypes.h>
#include <sys/mman.h>

#include "src/data/copy.h"

static void close_training(shardloss_context *context, void *data) {
    (void)context;
    sl_training *kept = data;
    sl_blas_close(&kept->host_blas);
    sl_blas_close(&kept->device_blas);
    for (int i = 0; i < SL_ROOMS; i++) {
        sl_scratch_free(&kept->rooms[i].on_host);
        sl_buffer_free(&kept->rooms[i].on_device);
    }
    sl_scratch_free(&kept->teachers);
}

bool sl_reach_open(sl_reach *reach, shardloss_context *context, bool on_host) {
    sl_device *device = &context->device;
    sl_training *kept = sl_kept(context, SL_KEPT_TRAINING, sizeof *kept, close_training);
    int threads = device->is_gpu ? context->placement.share : device->threads;
    *reach = (sl_reach){context, kept, {device, on_host, threads, NULL, &context->error}};
    if (kept)
        reach->algebra.blas = on_host ? &kept->host_blas : &kept->device_blas;
    return kept != NULL;
}

static void advise(const sl_scratch *scratch, int advice) {
    const size_t huge = 2 << 20, lead = -(uintptr_t)scratch->data % huge;
    if (scratch->bytes >= lead + huge)
        madvise((char *)scratch->data + lead, (scratch->bytes - lead) / huge * huge, advice);
}

static sl_place reserve_on_host(sl_room *room, size_t bytes, sl_error *error) {
    if (bytes > room->on_host.bytes) {
        advise(&room->on_host, MADV_DONTNEED); /* a caching allocator would keep the old pages */
        /* With some to spare, since each sample of classes has a slightly different size. */
        sl_scratch_reserve(&room->on_host, bytes + bytes / 32, error);
        advise(&room->on_host, MADV_HUGEPAGE); /* a product walks down many long rows at once */
    }
    return sl_host_place(room->on_host.data);
}

sl_place sl_reserve_room(const sl_reach *reach, int room, int64_t bytes) {
    const sl_algebra *algebra = &reach->algebra;
    if (sl_algebra_failed(algebra))
        return (sl_place){0};
    sl_room *memory = &reach->kept->rooms[room];
    if (algebra->on_host)
        return reserve_on_host(memory, bytes, algebra->error);
    sl_buffer_reserve(algebra->device, &memory->on_device, bytes, false, algebra->error);
    return sl_buffer_place(&memory->on_device);
}

bool sl_all_on_host(const sl_staged *tensors, int count) {
    for (int i = 0; i < count; i++)
        if (tensors[i].given.memory)
            return false;
    return true;
}

static void copy(const sl_reach *reach, const sl_tensor *from, const sl_tensor *to) {
    if (!sl_algebra_failed(&reach->algebra))
        sl_copy(reach->context, from, to, reach->algebra.error);
}

void sl_stage(const sl_reach *reach, sl_staged *tensor, int number, bool read) {
    const sl_tensor *given = &tensor->given;
    tensor->near = *given;
    tensor->is_copy =
        reach->algebra.on_host ? given->memory != NULL : !sl_in_reach(reach->algebra.device, given);
    if (!tensor->is_copy)
        return;
    int64_t bytes = given->elements * given->element_bytes;
    tensor->near =
        sl_tensor_packed_at(given, sl_reserve_room(reach, SL_ROOM_STAGED + number, bytes));
    if (read)
        copy(reach, given, &tensor->near);
}

void sl_write_back(const sl_reach *reach, const sl_staged *tensor) {
    if (tensor->is_copy)
        copy(reach, &tensor->near, &tensor->given);
}

void sl_await_queue(const sl_reach *reach) {
    const sl_algebra *algebra = &reach->algebra;
    if (algebra->on_host && !sl_algebra_failed(algebra))
        sl_device_finish(algebra->device, algebra->error);
}

static bool check_picks(const char *name, const int64_t *picks, int64_t count, int64_t rows,
                        sl_error *error) {
    for (int64_t i = 0, least = 0; i < count; least = picks[i++] + 1)
        if (picks[i] < least || picks[i] >= rows)
            return sl_invalid(error,
                              "%s: entry %" PRId64 " is %" PRId64
                              "; they must rise, from 0 up to below %" PRId64,
                              name, i, picks[i], rows);
    return true;
}

sl_picks sl_stage_picks(const sl_reach *reach, const sl_tensor *list, int64_t rows) {
    const sl_algebra *algebra = &reach->algebra;
    sl_error *error = algebra->error;
    if (!list->name || sl_algebra_failed(algebra))
        return (sl_picks){0};
    int64_t count = list->elements, bytes = count * (int64_t)sizeof(int64_t);
    if (list->type.code != kDLInt || list->type.bits != 64 || list->axes != 1 ||
        (count > 1 && list->strides[0] != 1)) {
        sl_set_error(error, SHARDLOSS_INVALID_ARGUMENT, "%s: it must be a packed list of int64",
                     list->name);
        return (sl_picks){0};
    }
    sl_place place = reserve_on_host(&reach->kept->rooms[SL_ROOM_PICKS], bytes, error);
    int64_t *picks = sl_place_address(place);
    if (!sl_algebra_failed(algebra) &&
        sl_device_read(algebra->device, sl_tensor_place(list), picks, bytes, error) &&
        check_picks(list->name, picks, count, rows, error) && !algebra->on_host) {
        place = sl_reserve_room(reach, SL_ROOM_PICKS, bytes);
        if (!sl_algebra_failed(algebra))
            sl_device_write(algebra->device, place, picks, bytes, error);
    }
    return (sl_picks){true, place, count};
}

/* Copies in CUDA. A chunk passes through one pinned slot, which a host function in the stream fills
 * or empties, so the stream's order is all that they need. */
#include <stdlib.h>

#include "src/device/cuda/state.h"

/* A copy on the host. The driver's thread runs it, and then it may be used again. */
struct sl_host_step {
    struct sl_host_step *next;
    atomic_bool is_queued;
    sl_layout copy;
};

static CUresult copy_in(CUstream stream, sl_run run, bool waits) {
    CUdeviceptr address = sl_cuda_address(run.place);
    bool reads = run.direction == SL_TO_HOST;
    /* The driver may read memory that is not pinned before earlier work has written it. */
    CUresult code = waits && !reads ? sl_cu.cuStreamSynchronize(stream) : CUDA_SUCCESS;
    if (code == CUDA_SUCCESS)
        code = reads ? sl_cu.cuMemcpyDtoHAsync_v2(run.host, address, run.bytes, stream)
                     : sl_cu.cuMemcpyHtoDAsync_v2(address, run.host, run.bytes, stream);
    return code == CUDA_SUCCESS && waits ? sl_cu.cuStreamSynchronize(stream) : code;
}

bool sl_cuda_copy_in(sl_device *device, sl_queue queue, sl_run run, bool waits, sl_error *error) {
    return sl_cuda_ok(SL_IN_CONTEXT(device->driver, copy_in((CUstream)queue, run, waits)),
                      "copying between the host and the GPU", error);
}

bool sl_cuda_copy(sl_device *device, sl_run run, bool waits, sl_error *error) {
    if (sl_cuda_captures(device) && waits)
        return sl_cuda_may_wait(device, error);
    return sl_cuda_copy_in(device, device->queue, run, waits, error);
}

bool sl_cuda_copy_within(sl_device *device, sl_place from, sl_place to, size_t bytes,
                         sl_error *error) {
    sl_cuda_captures(device);
    CUresult code = SL_IN_CONTEXT(
        device->driver, sl_cu.cuMemcpyDtoDAsync_v2(sl_cuda_address(to), sl_cuda_address(from),
                                                   bytes, sl_cuda_stream(device)));
    return sl_cuda_ok(code, "copying on the GPU", error);
}

bool sl_cuda_transfer_directly(sl_device *device, const sl_layout *layout, sl_error *error) {
    return sl_cuda_copy(device, sl_run_of(layout), true, error);
}

static bool reserve_steps(sl_cuda *state, int64_t count, sl_error *error) {
    for (struct sl_host_step *step = state->steps; step && count > 0; step = step->next)
        count -= !step->is_queued;
    for (; count > 0; count--) {
        struct sl_host_step *step = calloc(1, sizeof *step);
        if (!step)
            return sl_fail(error, SHARDLOSS_OUT_OF_MEMORY,
                           "cannot allocate host memory for a transfer");
        step->next = state->steps;
        state->steps = step;
    }
    state->next_step = state->steps;
    return true;
}

bool sl_cuda_begin_chunks(sl_device *device, int64_t chunks, bool waits, shardloss_event *event,
                          sl_error *error) {
    sl_cuda *state = sl_cuda_of(device);
    (void)waits;
    (void)event;
    if (sl_cuda_captures(device))
        return sl_invalid(error, "a CUDA graph cannot capture a call with host tensors");
    CUresult code =
        state->pinned
            ? CUDA_SUCCESS
            : SL_IN_CONTEXT(device->driver,
                            sl_cu.cuMemAllocHost_v2(&state->pinned, sl_chunk_bytes(device)));
    return sl_cuda_ok(code, "pinning host memory", error) && reserve_steps(state, chunks, error);
}

static void take_step(void *argument) {
    struct sl_host_step *step = argument;
    sl_layout_copy(&step->copy);
    step->is_queued = false;
}

static bool enqueue_step(sl_device *device, const sl_layout *copy, sl_error *error) {
    sl_cuda *state = sl_cuda_of(device);
    while (state->next_step->is_queued)
        state->next_step = state->next_step->next;
    struct sl_host_step *step = state->next_step;
    state->next_step = step->next;
    step->copy = *copy;
    step->is_queued = true;
    CUresult code = SL_IN_CONTEXT(device->driver,
                                  sl_cu.cuLaunchHostFunc(sl_cuda_stream(device), take_step, step));
    if (code != CUDA_SUCCESS)
        step->is_queued = false;
    return sl_cuda_ok(code, "starting a transfer", error);
}

bool sl_cuda_transfer_chunk(sl_device *device, const sl_layout *chunk, sl_error *error) {
    sl_side pinned = sl_side_packed(chunk, chunk->to.size);
    sl_layout on_host = *chunk;
    sl_run run = sl_run_of(chunk);
    run.host = pinned.host = sl_cuda_of(device)->pinned;
    if (run.direction == SL_TO_HOST) {
        on_host.from = pinned;
        return sl_cuda_copy(device, run, false, error) && enqueue_step(device, &on_host, error);
    }
    on_host.to = pinned;
    return enqueue_step(device, &on_host, error) && sl_cuda_copy(device, run, false, error);
}

void sl_cuda_close_transfers(sl_device *device) {
    sl_cuda *state = sl_cuda_of(device);
    if (state->pinned)
        (void)SL_IN_CONTEXT(device->driver, sl_cu.cuMemFreeHost(state->pinned));
    while (state->steps) {
        struct sl_host_step *next = state->steps->next;
        free(state->steps);
        state->steps = next;
    }
}

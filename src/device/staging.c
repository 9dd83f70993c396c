#include "src/device/staging.h"

#include <signal.h>
#include <stdlib.h>

/* A copy on the host, which starts when `after` has ended and then opens `gate`. */
struct sl_step {
    sl_step *next;
    sl_layout copy;
    cl_event after, gate;
    shardloss_event *event;
};

/* A larger chunk spreads the cost of its commands, pins more memory, and takes longer to start the
 * pipeline. A simulator keeps a record for every byte. */
int64_t sl_chunk_bytes(const sl_device *device) {
    return device->is_simulator ? 4 << 10 : 4 << 20;
}

/* The gate opens even after a failure, so that nothing behind it hangs. */
static void take_step(sl_step *step) {
    cl_int code = sl_await(step->after);
    if (code != CL_SUCCESS)
        step->event->host_code = code;
    else
        sl_layout_copy(&step->copy);
    sl_replace_event(&step->after, NULL);
    if (step->gate)
        clSetUserEventStatus(step->gate, CL_COMPLETE);
    sl_replace_event(&step->gate, NULL);
}

static void add_spare(sl_staging *staging, sl_step *step) {
    step->next = staging->spare;
    staging->spare = step;
    staging->spares++;
}

static void *serve(void *argument) {
    sl_staging *staging = argument;
    pthread_mutex_lock(&staging->lock);
    while (staging->first || !staging->stopping) {
        if (!staging->first) {
            pthread_cond_wait(&staging->wake, &staging->lock);
            continue;
        }
        sl_step step = *staging->first;
        add_spare(staging, staging->first);
        staging->first = step.next;
        pthread_mutex_unlock(&staging->lock);
        take_step(&step);
        pthread_mutex_lock(&staging->lock);
    }
    pthread_mutex_unlock(&staging->lock);
    return NULL;
}

/* The program's signals are for its own threads. */
static bool start_thread(sl_staging *staging, sl_error *error) {
    sigset_t all, before;
    staging->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    staging->wake = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    staging->started = pthread_create(&staging->thread, NULL, serve, staging) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return staging->started ||
           sl_fail(error, SHARDLOSS_OUT_OF_MEMORY, "cannot start the thread for transfers");
}

static bool reserve_steps(sl_staging *staging, int64_t count, sl_error *error) {
    sl_step *step = NULL;
    pthread_mutex_lock(&staging->lock);
    while (staging->spares < count && (step = malloc(sizeof *step)))
        add_spare(staging, step);
    bool enough = staging->spares >= count;
    pthread_mutex_unlock(&staging->lock);
    return enough ||
           sl_fail(error, SHARDLOSS_OUT_OF_MEMORY, "cannot allocate host memory for a transfer");
}

/* Mapping and unmapping have a queue of their own, as the caller may be holding the context's. */
static bool pin(sl_device *device, sl_staging *staging, sl_error *error) {
    size_t bytes = SL_STAGING_SLOTS * sl_chunk_bytes(device);
    cl_int code = CL_SUCCESS;
    if (!staging->pinned)
        staging->pinned = clCreateBuffer(device->context, CL_MEM_READ_WRITE | CL_MEM_ALLOC_HOST_PTR,
                                         bytes, NULL, &code);
    cl_command_queue queue =
        code ? NULL : clCreateCommandQueue(device->context, device->id, 0, &code);
    if (queue) {
        staging->mapped =
            clEnqueueMapBuffer(queue, staging->pinned, CL_TRUE, CL_MAP_READ | CL_MAP_WRITE, 0,
                               bytes, 0, NULL, NULL, &code);
        clReleaseCommandQueue(queue);
    }
    return sl_opencl_ok(code, "pinning host memory", error);
}

static void unpin(sl_device *device, sl_staging *staging) {
    cl_command_queue queue =
        staging->mapped ? clCreateCommandQueue(device->context, device->id, 0, NULL) : NULL;
    if (queue) {
        clEnqueueUnmapMemObject(queue, staging->pinned, staging->mapped, 0, NULL, NULL);
        clFinish(queue);
        clReleaseCommandQueue(queue);
    }
    sl_memory_release(staging->pinned);
}

bool sl_staging_begin(sl_device *device, sl_staging *staging, int64_t chunks, bool waits,
                      shardloss_event *event, sl_error *error) {
    staging->event = event;
    staging->threaded = !device->runs_in_caller && !(waits && chunks == 1);
    for (int i = 0; i < SL_STAGING_SLOTS; i++)
        sl_replace_event(&staging->slots[i].sent, NULL);
    return (staging->mapped || pin(device, staging, error)) &&
           (!staging->threaded || ((staging->started || start_thread(staging, error)) &&
                                   reserve_steps(staging, chunks, error)));
}

/* Takes over the step's `after`. Leaves its gate, if it has one, in `latest`. */
static cl_int submit(sl_device *device, sl_staging *staging, sl_step *step) {
    cl_int code = CL_SUCCESS;
    step->event = staging->event;
    if (staging->threaded)
        step->gate = clCreateUserEvent(device->context, &code);
    if (!step->gate) {
        sl_await(staging->latest);
        sl_replace_event(&staging->latest, NULL);
        take_step(step);
        return code;
    }
    clRetainEvent(step->gate);
    sl_replace_event(&staging->latest, step->gate);
    pthread_mutex_lock(&staging->lock);
    sl_step *entry = staging->spare;
    staging->spare = entry->next;
    staging->spares--;
    *entry = *step;
    *(staging->first ? &staging->last->next : &staging->first) = entry;
    staging->last = entry;
    pthread_cond_signal(&staging->wake);
    pthread_mutex_unlock(&staging->lock);
    return code;
}

/* Enqueues a read or a write of the layout's packed side on the device. `gate` may be NULL. */
static cl_int enqueue(sl_device *device, const sl_layout *layout, char *host, cl_event gate,
                      cl_event *done) {
    size_t bytes = sl_layout_elements(layout) * layout->to.size;
    const cl_event *gates = gate ? &gate : NULL;
    return layout->from.memory
               ? clEnqueueReadBuffer(device->queue, layout->from.memory, CL_FALSE,
                                     layout->from.offset, bytes, host, gate != NULL, gates, done)
               : clEnqueueWriteBuffer(device->queue, layout->to.memory, CL_FALSE, layout->to.offset,
                                      bytes, host, gate != NULL, gates, done);
}

/* It waits for earlier steps, which may be using the same host memory. */
bool sl_transfer_directly(sl_device *device, sl_staging *staging, const sl_layout *layout,
                          sl_error *error) {
    const sl_side *side = layout->from.memory ? &layout->to : &layout->from;
    return sl_opencl_ok(enqueue(device, layout, side->host + side->offset, staging->latest, NULL),
                        "starting a transfer", error);
}

static cl_int read_chunk(sl_device *device, sl_staging *staging, const sl_layout *chunk,
                         struct sl_slot *slot, const sl_side *pinned) {
    sl_step step = {.copy = *chunk};
    step.copy.from = *pinned;
    cl_int code = enqueue(device, chunk, pinned->host, slot->emptied, &step.after);
    if (code != CL_SUCCESS)
        return code;
    code = submit(device, staging, &step);
    if (staging->latest)
        clRetainEvent(staging->latest);
    sl_replace_event(&slot->emptied, staging->latest);
    return code;
}

static cl_int write_chunk(sl_device *device, sl_staging *staging, const sl_layout *chunk,
                          struct sl_slot *slot, const sl_side *pinned) {
    sl_step step = {.copy = *chunk, .after = slot->sent};
    step.copy.to = *pinned;
    slot->sent = NULL;
    /* An upload's first chunk waits for all earlier work, which may write its source or use any of
     * the slots. */
    bool is_first = !step.after;
    for (int i = 0; i < SL_STAGING_SLOTS; i++)
        is_first &= !staging->slots[i].sent;
    cl_int code =
        is_first ? clEnqueueMarkerWithWaitList(device->queue, 0, NULL, &step.after) : CL_SUCCESS;
    code = code ? code : submit(device, staging, &step);
    return code ? code : enqueue(device, chunk, pinned->host, staging->latest, &slot->sent);
}

bool sl_staging_transfer(sl_device *device, sl_staging *staging, const sl_layout *chunk,
                         sl_error *error) {
    staging->turn = (staging->turn + 1) % SL_STAGING_SLOTS;
    sl_side pinned = sl_side_packed(chunk, chunk->to.size);
    pinned.host = staging->mapped + staging->turn * sl_chunk_bytes(device);
    cl_int code = (chunk->from.memory ? read_chunk : write_chunk)(
        device, staging, chunk, &staging->slots[staging->turn], &pinned);
    return sl_opencl_ok(code, "starting a transfer", error);
}

void sl_staging_close(sl_device *device, sl_staging *staging) {
    if (staging->started) {
        pthread_mutex_lock(&staging->lock);
        staging->stopping = true;
        pthread_cond_signal(&staging->wake);
        pthread_mutex_unlock(&staging->lock);
        pthread_join(staging->thread, NULL);
    }
    while (staging->spare) {
        sl_step *next = staging->spare->next;
        free(staging->spare);
        staging->spare = next;
    }
    for (int i = 0; i < SL_STAGING_SLOTS; i++) {
        sl_replace_event(&staging->slots[i].emptied, NULL);
        sl_replace_event(&staging->slots[i].sent, NULL);
    }
    sl_replace_event(&staging->latest, NULL);
    unpin(device, staging);
}

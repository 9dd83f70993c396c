#include <signal.h>
#include <stdlib.h>

#include "src/device/opencl/state.h"

/* A copy on the host, which starts when `after` has ended and then opens `gate`. */
struct sl_step {
    sl_step *next;
    sl_layout copy;
    cl_event after, gate;
    shardloss_event *event;
};

/* The gate opens even after a failure, so that nothing behind it hangs. */
static void take_step(sl_step *step) {
    cl_int code = sl_await(step->after);
    if (code != CL_SUCCESS)
        step->event->host_code = code;
    else
        sl_layout_copy(&step->copy);
    sl_replace_event(&step->after, NULL);
    if (step->gate)
        sl_cl.clSetUserEventStatus(step->gate, CL_COMPLETE);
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

static bool pin(sl_device *device, sl_staging *staging, sl_error *error) {
    size_t bytes = SL_STAGING_SLOTS * sl_chunk_bytes(device);
    cl_int code = CL_SUCCESS;
    if (!staging->pinned)
        staging->pinned = sl_cl.clCreateBuffer(
            device->driver.context, CL_MEM_READ_WRITE | CL_MEM_ALLOC_HOST_PTR, bytes, NULL, &code);
    if (code == CL_SUCCESS)
        staging->mapped =
            sl_cl.clEnqueueMapBuffer((cl_command_queue)device->side_queue, staging->pinned, CL_TRUE,
                                     CL_MAP_READ | CL_MAP_WRITE, 0, bytes, 0, NULL, NULL, &code);
    return sl_opencl_ok(code, "pinning host memory", error);
}

static void unpin(sl_device *device, sl_staging *staging) {
    cl_command_queue queue = (cl_command_queue)device->side_queue;
    if (staging->mapped) {
        sl_cl.clEnqueueUnmapMemObject(queue, staging->pinned, staging->mapped, 0, NULL, NULL);
        sl_cl.clFinish(queue);
    }
    if (staging->pinned)
        sl_cl.clReleaseMemObject(staging->pinned);
}

bool sl_opencl_begin_chunks(sl_device *device, int64_t chunks, bool waits, shardloss_event *event,
                            sl_error *error) {
    sl_staging *staging = &sl_opencl_of(device)->staging;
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
        step->gate = sl_cl.clCreateUserEvent(device->driver.context, &code);
    if (!step->gate) {
        sl_await(staging->latest);
        sl_replace_event(&staging->latest, NULL);
        take_step(step);
        return code;
    }
    sl_cl.clRetainEvent(step->gate);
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

/* Enqueues a read or a write of a chunk's packed side on the device. `gate` may be NULL. */
static cl_int enqueue(sl_device *device, const sl_layout *chunk, const sl_side *pinned,
                      cl_event gate, cl_event *done) {
    sl_run run = sl_run_of(chunk);
    run.host = pinned->host;
    return sl_enqueue_run(sl_opencl_queue(device), run, false, gate, done);
}

/* It waits for earlier steps, which may be using the same host memory. */
bool sl_opencl_transfer_directly(sl_device *device, const sl_layout *layout, sl_error *error) {
    cl_event gate = sl_opencl_of(device)->staging.latest;
    return sl_opencl_ok(
        sl_enqueue_run(sl_opencl_queue(device), sl_run_of(layout), false, gate, NULL),
        "starting a transfer", error);
}

static cl_int read_chunk(sl_device *device, sl_staging *staging, const sl_layout *chunk,
                         struct sl_slot *slot, const sl_side *pinned) {
    sl_step step = {.copy = *chunk};
    step.copy.from = *pinned;
    cl_int code = enqueue(device, chunk, pinned, slot->emptied, &step.after);
    if (code != CL_SUCCESS)
        return code;
    code = submit(device, staging, &step);
    if (staging->latest)
        sl_cl.clRetainEvent(staging->latest);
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
        is_first ? sl_cl.clEnqueueMarkerWithWaitList(sl_opencl_queue(device), 0, NULL, &step.after)
                 : CL_SUCCESS;
    code = code ? code : submit(device, staging, &step);
    return code ? code : enqueue(device, chunk, pinned, staging->latest, &slot->sent);
}

bool sl_opencl_transfer_chunk(sl_device *device, const sl_layout *chunk, sl_error *error) {
    sl_staging *staging = &sl_opencl_of(device)->staging;
    staging->turn = (staging->turn + 1) % SL_STAGING_SLOTS;
    sl_side pinned = sl_side_packed(chunk, chunk->to.size);
    pinned.host = staging->mapped + staging->turn * sl_chunk_bytes(device);
    cl_int code = (chunk->from.memory ? read_chunk : write_chunk)(
        device, staging, chunk, &staging->slots[staging->turn], &pinned);
    return sl_opencl_ok(code, "starting a transfer", error);
}

/* Finishes the steps that remain. */
void sl_opencl_close_staging(sl_device *device) {
    sl_staging *staging = &sl_opencl_of(device)->staging;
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

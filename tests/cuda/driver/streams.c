/* The stand-in's streams, events and graphs. Streams never order each other's work. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "driver.h"

/* A program that polls must get on in the end. */
enum { QUERIES_IN_VAIN = 3 };

typedef struct work {
    struct work *next;
    void (*run)(void *);
    size_t bytes;
    _Alignas(16) char argument[];
} work;

typedef struct work_list {
    work *first, *last;
} work_list;

struct CUgraph_st {
    work_list nodes;
};

struct CUgraphExec_st {
    work_list nodes;
};

/* A destroyed stream stays, so that its work still runs, and its use is noticed. */
struct CUstream_st {
    CUstream next;
    CUcontext context;
    bool is_destroyed;
    work_list queued;
    int64_t added, done;
    unsigned capture_status, capture_mode;
    pthread_t capturer;
    work_list captured;
};

struct CUevent_st {
    CUcontext context;
    CUstream stream; /* NULL until it is recorded */
    int64_t position;
    bool is_captured;
    int queries;
};

static CUstream streams;
static _Thread_local unsigned thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

static void append(work_list *list, void (*run)(void *), const void *argument, size_t bytes) {
    work *entry = zeroed(sizeof *entry + bytes);
    *entry = (work){NULL, run, bytes};
    memcpy(entry->argument, argument, bytes);
    *(list->first ? &list->last->next : &list->first) = entry;
    list->last = entry;
}

static void clear(work_list *list) {
    for (work *next = NULL; list->first; list->first = next) {
        next = list->first->next;
        free(list->first);
    }
}

static void run_until(CUstream stream, int64_t position) {
    for (; stream->done < position; stream->done++) {
        work *entry = stream->queued.first;
        stream->queued.first = entry->next;
        entry->run(entry->argument);
        free(entry);
    }
}

static CUstream add_stream(CUcontext context) {
    CUstream stream = zeroed(sizeof *stream);
    *stream = (struct CUstream_st){.next = streams, .context = context};
    return streams = stream;
}

/* NULL if the handle is not that of a stream of the context. */
static CUstream find(CUcontext context, CUstream handle) {
    static CUstream defaults[GPUS];
    if ((uintptr_t)handle <= 2) {
        CUstream *own = &defaults[context->ordinal];
        return *own ? *own : (*own = add_stream(context));
    }
    CUstream stream = streams;
    while (stream && stream != handle)
        stream = stream->next;
    if (stream && stream->is_destroyed)
        misuse("a stream is used after it was destroyed");
    return stream && stream->context == context ? stream : NULL;
}

#define FIND(handle) REFUSE_UNLESS((handle) = find(current, handle), CUDA_ERROR_INVALID_HANDLE)

static CUresult spoil(CUstream stream) {
    stream->capture_status = CU_STREAM_CAPTURE_STATUS_INVALIDATED;
    return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
}

bool may_call_unsafely(void) {
    bool may = true;
    for (CUstream s = streams; s && thread_mode != CU_STREAM_CAPTURE_MODE_RELAXED; s = s->next)
        if (s->capture_status && s->capture_mode != CU_STREAM_CAPTURE_MODE_RELAXED &&
            (s->capture_mode == CU_STREAM_CAPTURE_MODE_GLOBAL ||
             pthread_equal(s->capturer, pthread_self())))
            may = !spoil(s);
    return may;
}

static CUresult add_work(CUstream stream, void (*run)(void *), const void *argument, size_t bytes) {
    REFUSE_UNLESS(stream->capture_status != CU_STREAM_CAPTURE_STATUS_INVALIDATED,
                  CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    append(stream->capture_status ? &stream->captured : &stream->queued, run, argument, bytes);
    stream->added += !stream->capture_status;
    return CUDA_SUCCESS;
}

CUresult enqueue(CUcontext current, CUstream stream, void (*run)(void *), const void *argument,
                 size_t bytes) {
    FIND(stream);
    return add_work(stream, run, argument, bytes);
}

CUresult synchronize(CUcontext current, CUstream stream) {
    FIND(stream);
    counts.waits++;
    REFUSE_UNLESS(!stream->capture_status, spoil(stream));
    REFUSE_UNLESS(may_call_unsafely(), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    run_until(stream, stream->added);
    return CUDA_SUCCESS;
}

void standin_enqueue(CUstream stream, void (*run)(void *), const void *argument, size_t bytes) {
    CUcontext current __attribute__((cleanup(leave))) = enter();
    if (!current || enqueue(current, stream, run, argument, bytes) != CUDA_SUCCESS)
        misuse("a library is called with no current context, or with a stream of another");
    counts.launches++;
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
    NEEDS_CONTEXT;
    REFUSE_UNLESS(flags == CU_STREAM_NON_BLOCKING, CUDA_ERROR_INVALID_VALUE);
    *stream = add_stream(current);
    return CUDA_SUCCESS;
}

CUresult cuStreamDestroy_v2(CUstream stream) {
    NEEDS_CONTEXT;
    REFUSE_UNLESS((uintptr_t)stream > 2, CUDA_ERROR_INVALID_HANDLE);
    FIND(stream);
    stream->is_destroyed = true;
    return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream) {
    NEEDS_CONTEXT;
    return synchronize(current, stream);
}

CUresult cuCtxSynchronize(void) {
    NEEDS_CONTEXT;
    counts.waits++;
    for (CUstream stream = streams; stream; stream = stream->next)
        REFUSE_UNLESS(stream->context != current || !stream->capture_status, spoil(stream));
    for (CUstream stream = streams; stream; stream = stream->next)
        if (stream->context == current)
            run_until(stream, stream->added);
    return CUDA_SUCCESS;
}

typedef struct host_call {
    void (*function)(void *);
    void *argument;
} host_call;

static void call_host(void *argument) {
    const host_call *call = argument;
    call->function(call->argument);
}

CUresult cuLaunchHostFunc(CUstream stream, void (*function)(void *), void *argument) {
    NEEDS_CONTEXT;
    return enqueue(current, stream, call_host, &(host_call){function, argument}, sizeof(host_call));
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
    NEEDS_CONTEXT;
    (void)flags;
    *event = zeroed(sizeof **event);
    (*event)->context = current;
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy_v2(CUevent event) {
    NEEDS_CONTEXT;
    free(event);
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
    NEEDS_CONTEXT;
    FIND(stream);
    REFUSE_UNLESS(event->context == current, CUDA_ERROR_INVALID_HANDLE);
    *event = (struct CUevent_st){current, stream, stream->added, stream->capture_status != 0, 0};
    return CUDA_SUCCESS;
}

static CUresult reach_event(CUevent event, bool waits) {
    REFUSE_UNLESS(!event->is_captured, CUDA_ERROR_CAPTURED_EVENT);
    REFUSE_UNLESS(may_call_unsafely(), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    if (event->stream && (waits || ++event->queries > QUERIES_IN_VAIN))
        run_until(event->stream, event->position);
    return event->stream && event->stream->done < event->position ? CUDA_ERROR_NOT_READY
                                                                  : CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent event) {
    NEEDS_CONTEXT;
    return reach_event(event, false);
}

CUresult cuEventSynchronize(CUevent event) {
    NEEDS_CONTEXT;
    counts.waits++;
    return reach_event(event, true);
}

CUresult cuThreadExchangeStreamCaptureMode(unsigned *mode) {
    unsigned before = thread_mode;
    thread_mode = *mode;
    *mode = before;
    return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream stream, unsigned *status) {
    NEEDS_CONTEXT;
    FIND(stream);
    *status = stream->capture_status;
    return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture_v2(CUstream stream, unsigned mode) {
    NEEDS_CONTEXT;
    REFUSE_UNLESS((uintptr_t)stream > 1, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    FIND(stream);
    REFUSE_UNLESS(!stream->capture_status, CUDA_ERROR_ILLEGAL_STATE);
    stream->capture_status = CU_STREAM_CAPTURE_STATUS_ACTIVE;
    stream->capture_mode = mode;
    stream->capturer = pthread_self();
    return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
    NEEDS_CONTEXT;
    FIND(stream);
    unsigned status = stream->capture_status;
    REFUSE_UNLESS(status, CUDA_ERROR_ILLEGAL_STATE);
    stream->capture_status = CU_STREAM_CAPTURE_STATUS_NONE;
    *graph = NULL;
    if (status == CU_STREAM_CAPTURE_STATUS_INVALIDATED) {
        clear(&stream->captured);
        return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    }
    *graph = zeroed(sizeof **graph);
    (*graph)->nodes = stream->captured;
    stream->captured = (work_list){0};
    return CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *ready, CUgraph graph, unsigned long long flags) {
    NEEDS_CONTEXT;
    (void)flags;
    *ready = zeroed(sizeof **ready);
    for (const work *node = graph->nodes.first; node; node = node->next)
        append(&(*ready)->nodes, node->run, node->argument, node->bytes);
    return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec ready, CUstream stream) {
    NEEDS_CONTEXT;
    FIND(stream);
    CUresult code = CUDA_SUCCESS;
    for (const work *node = ready->nodes.first; node && !code; node = node->next)
        code = add_work(stream, node->run, node->argument, node->bytes);
    return code;
}

CUresult cuGraphExecDestroy(CUgraphExec ready) {
    clear(&ready->nodes);
    free(ready);
    return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph) {
    clear(&graph->nodes);
    free(graph);
    return CUDA_SUCCESS;
}

/* What the files of the stand-in's driver share. One lock guards all of its state. */
#ifndef TESTS_DRIVER_H
#define TESTS_DRIVER_H

#include <stdbool.h>

#include "tests/cuda/image.h"
#include "tests/cuda/standin.h"

#define INTERNAL __attribute__((visibility("hidden")))

enum { GPUS = 2, MOST_THREADS = 1024 };

struct CUctx_st {
    int ordinal;
    bool is_retained;
};

/* core.c */

INTERNAL extern standin_counts counts;

/* Takes the lock. Returns the calling thread's context, or NULL. */
INTERNAL CUcontext enter(void);
INTERNAL void leave(CUcontext *context);

/* Starts a function that needs a context, which it names `current`. */
#define NEEDS_CONTEXT                                                                              \
    CUcontext current __attribute__((cleanup(leave))) = enter();                                   \
    if (!current)                                                                                  \
    return CUDA_ERROR_INVALID_CONTEXT

#define REFUSE_UNLESS(condition, code)                                                             \
    if (!(condition))                                                                              \
    return code

/* For what a GPU would answer with a fault, a hang or a wrong result. */
INTERNAL _Noreturn void misuse(const char *what);
INTERNAL void *zeroed(size_t bytes);

/* A number from the environment, with which tests ask for another machine. */
INTERNAL int setting(const char *name, int otherwise);

/* streams.c */

/* False, and the captures are spoiled, if one in progress forbids this thread unsafe calls. */
INTERNAL bool may_call_unsafely(void);

/* Takes a copy of the argument. */
INTERNAL CUresult enqueue(CUcontext current, CUstream stream, void (*run)(void *),
                          const void *argument, size_t bytes);
INTERNAL CUresult synchronize(CUcontext current, CUstream stream);

/* memory.c */

/* Whether the bytes lie in one live allocation of the context. */
INTERNAL bool is_allocated(CUcontext context, CUdeviceptr address, size_t bytes);

/* threads.c */

INTERNAL void run_grid(const kernel_entry *kernel, unsigned blocks, unsigned threads,
                       void **parameters);

#endif

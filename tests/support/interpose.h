/* Counts the library's calls to what lies below it, and makes chosen ones fail.
 *
 * A program that uses this links the static library with $(INTERPOSE_LINKING), so the linker
 * reroutes the calls of the library and the test, but none inside OpenCL or MPI. Collectives
 * come through MPI's profiling interface. For one thread only. */
#ifndef TESTS_INTERPOSE_H
#define TESTS_INTERPOSE_H

#include <stdatomic.h>
#include <stdint.h>

typedef enum call_kind {
    HOST_ALLOCATION,
    DEVICE_ALLOCATION, /* a buffer with memory of its own, not a view of the host's */
    DEVICE_SEARCH,
    KERNEL_BUILD,
    KERNEL_LAUNCH,
    ALLREDUCE,
    OTHER_COLLECTIVE,
    CALL_KINDS
} call_kind;

typedef struct call_counts {
    int64_t calls[CALL_KINDS];
    int64_t bytes; /* allocated, on the host or the device */
} call_counts;

/* Returns the counts since it was last called. */
call_counts take_counts(void);

/* Lets `spared` calls of this kind through, then fails each one until stop_failing, which
 * returns how many failed. */
void start_failing(call_kind kind, int64_t spared);
int64_t stop_failing(void);

/* Runs the action once, before the call of this kind that follows `spared` others. */
void before_call(call_kind kind, int64_t spared, void (*action)(void));

/* While set, OpenCL commands that complete are said to have failed: PoCL aborts if one really does.
 */
extern atomic_bool commands_fail;

/* If not 0, what OpenCL devices give as their limit on a buffer. */
extern uint64_t faked_buffer_limit;

#endif

/* Runs a block's threads as fibers. Each runs until it ends or must meet others, and the order of
 * the threads turns round at every pass, so a missing barrier shows as a wrong result. */
#include <string.h>
#include <ucontext.h>

#include "driver.h"

enum { WARP = 32, STACK_BYTES = 128 << 10, UNWRITTEN = 0xff };

typedef enum thread_state { READY, AT_BARRIER, AT_SHUFFLE, ENDED } thread_state;

/* The compiler's own jumps make no system call, as swapcontext would. */
typedef void *jump_point[5];

typedef struct fiber {
    jump_point resume;
    void *stack;
    thread_state state;
    unsigned mask;
    unsigned long brought;
    unsigned long received[WARP];
} fiber;

static fiber fibers[MOST_THREADS], *running;
static jump_point scheduler;
static const kernel_entry *kernel;
static void **arguments;

static __attribute__((noinline)) void jump(void **to) {
    __builtin_longjmp(to, 1);
}

static __attribute__((noinline)) void yield(thread_state state) {
    running->state = state;
    if (!__builtin_setjmp(running->resume))
        jump(scheduler);
}

static void serve(void) {
    for (;;) {
        kernel->run(arguments);
        yield(ENDED);
    }
}

static void start_fiber(void) {
    static ucontext_t start;
    getcontext(&start);
    start.uc_stack =
        (stack_t){.ss_sp = running->stack = zeroed(STACK_BYTES), .ss_size = STACK_BYTES};
    makecontext(&start, serve, 0);
    setcontext(&start);
}

static __attribute__((noinline)) void resume(unsigned thread) {
    running = &fibers[thread];
    kernel->view->thread = thread;
    if (__builtin_setjmp(scheduler))
        return;
    if (!running->stack)
        start_fiber();
    jump(running->resume);
}

static void meet_block(void) {
    yield(AT_BARRIER);
}

static const unsigned long *meet_warp(unsigned mask, unsigned long value) {
    if (!(mask >> (running - fibers) % WARP & 1))
        misuse("a lane is missing from its own shuffle's mask");
    running->mask = mask;
    running->brought = value;
    yield(AT_SHUFFLE);
    return running->received;
}

/* Lets the lanes of one shuffle go on, if all that have not ended are there. */
static bool release_shuffle(fiber *warp, unsigned lanes, unsigned mask) {
    unsigned long values[WARP];
    unsigned present = 0;
    memset(values, UNWRITTEN, sizeof values);
    for (unsigned lane = 0; lane < lanes; lane++) {
        if (!(mask >> lane & 1) || warp[lane].state == ENDED)
            continue;
        if (warp[lane].state != AT_SHUFFLE || warp[lane].mask != mask)
            return false;
        values[lane] = warp[lane].brought;
        present |= 1U << lane;
    }
    for (unsigned lane = 0; lane < lanes; lane++)
        if (present >> lane & 1) {
            memcpy(warp[lane].received, values, sizeof values);
            warp[lane].state = READY;
        }
    return true;
}

/* False once all threads have ended. */
static bool release(unsigned threads) {
    bool shuffled = false, is_stuck = false, any = false;
    for (unsigned i = 0; i < threads; i++)
        if (fibers[i].state == AT_SHUFFLE) {
            unsigned first = i / WARP * WARP,
                     lanes = threads - first < WARP ? threads - first : WARP;
            *(release_shuffle(&fibers[first], lanes, fibers[i].mask) ? &shuffled : &is_stuck) =
                true;
        }
    if (shuffled)
        return true;
    if (is_stuck)
        misuse("a shuffle waits for lanes that never come");
    for (unsigned i = 0; i < threads; i++)
        if (fibers[i].state == AT_BARRIER) {
            fibers[i].state = READY;
            any = true;
        }
    return any;
}

static void run_block(unsigned threads, bool backwards) {
    if (kernel->shared_start)
        memset(kernel->shared_start, UNWRITTEN, kernel->shared_end - kernel->shared_start);
    for (unsigned i = 0; i < threads; i++)
        fibers[i].state = READY;
    do {
        for (unsigned i = 0; i < threads; i++) {
            unsigned thread = backwards ? threads - 1 - i : i;
            if (fibers[thread].state == READY)
                resume(thread);
        }
        backwards = !backwards;
    } while (release(threads));
}

/* Blocks run last to first, since no order is promised. */
void run_grid(const kernel_entry *entry, unsigned blocks, unsigned threads, void **parameters) {
    kernel = entry;
    arguments = parameters;
    for (unsigned block = blocks; block-- > 0;) {
        *kernel->view = (thread_view){0, block, threads, blocks, meet_block, meet_warp};
        run_block(threads, block % 2);
    }
}

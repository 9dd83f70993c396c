#include "bench/passes.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#ifdef __x86_64__
#include <immintrin.h>
#endif

enum knob { STREAMING, SKEW, PREFETCH, LANES, WIDTH, LIBC };

/* Lanes are parts of the range that advance together, which keeps more cache misses in flight. */
static const size_t lane_counts[] = {1, 2, 4, 8};
/* Added to a separate output's address. Loads stall behind stores at the same place in a page. */
static const size_t skews[] = {0, SLACK / 4, SLACK / 2, 3 * SLACK / 4};
static const size_t prefetch_distances[] = {2048, 0, 512, 8192};

struct span {
    const char *in[2];
    int inputs;
    char *out;
    size_t lanes, lane_bytes, prefetch;
    bool streaming;
};

enum { CACHE_LINE = 64 };

static inline void prefetch(const char *from, size_t distance, size_t bytes) {
#pragma GCC unroll 4
    for (size_t i = 0; distance && i < bytes; i += CACHE_LINE)
        __builtin_prefetch(from + distance + i);
}

/* Defines a pass in vectors of `width` bytes, four at a time. Its result keeps the loads of a pass
 * that only reads. */
#define DEFINE_PASS(width, instructions, stream)                                                   \
    instructions static long long pass_##width(struct span span) {                                 \
        typedef long long vector __attribute__((vector_size(width), may_alias));                   \
        vector sum = {0};                                                                          \
        for (size_t step = 0; step < span.lane_bytes; step += 4 * sizeof sum) {                    \
            for (size_t lane = 0, at = step; lane < span.lanes; lane++, at += span.lane_bytes) {   \
                vector a = {1}, b = a, c = a, d = a;                                               \
                for (int k = 0; k < span.inputs; k++) {                                            \
                    const vector *in = (const vector *)(span.in[k] + at);                          \
                    prefetch(span.in[k] + at, span.prefetch, 4 * sizeof sum);                      \
                    a ^= in[0], b ^= in[1], c ^= in[2], d ^= in[3];                                \
                }                                                                                  \
                vector *out = span.out ? (vector *)(span.out + at) : NULL;                         \
                if (!out)                                                                          \
                    sum ^= (a ^ b) ^ (c ^ d);                                                      \
                else if (span.streaming)                                                           \
                    stream(out, a), stream(out + 1, b), stream(out + 2, c), stream(out + 3, d);    \
                else                                                                               \
                    out[0] = a, out[1] = b, out[2] = c, out[3] = d;                                \
            }                                                                                      \
        }                                                                                          \
        long long result = 0;                                                                      \
        for (size_t i = 0; i < sizeof sum / sizeof result; i++)                                    \
            result ^= sum[i];                                                                      \
        return result;                                                                             \
    }

#ifdef __x86_64__
DEFINE_PASS(16, , _mm_stream_si128)
DEFINE_PASS(32, __attribute__((target("avx2"))), _mm256_stream_si256)
DEFINE_PASS(64, __attribute__((target("avx512f"))), _mm512_stream_si512)
static long long (*const passes[])(struct span) = {pass_16, pass_32, pass_64};

static int width_count(void) {
    return __builtin_cpu_supports("avx512f") ? 3 : __builtin_cpu_supports("avx2") ? 2 : 1;
}
#else
#define PLAIN_STORE(to, value) (*(to) = (value))
DEFINE_PASS(16, , PLAIN_STORE)
static long long (*const passes[])(struct span) = {pass_16};

static int width_count(void) {
    return 1;
}
#endif

/* The knob counts down from the widest vector. */
static int width_index(struct style style) {
    return width_count() - 1 - style.knobs[WIDTH];
}

/* Whether the C library has a call for it. */
static bool is_fill_or_copy(const struct bench_pass *pass) {
    return pass->out && !pass->in[1] && pass->in[0] != pass->out;
}

static long long run_granules(const struct bench_pass *pass, struct style style, size_t first,
                              size_t count, size_t lanes) {
    size_t at = first * GRANULE, skew = skews[style.knobs[SKEW]];
    struct span span = {
        .in = {pass->in[0] ? pass->in[0]->host + at : NULL,
               pass->in[1] ? pass->in[1]->host + at : NULL},
        .inputs = !!pass->in[0] + !!pass->in[1],
        .out = pass->out ? pass->out->host + at + skew : NULL,
        .lanes = lanes,
        .lane_bytes = count / lanes * GRANULE,
        .prefetch = prefetch_distances[style.knobs[PREFETCH]],
        .streaming = style.knobs[STREAMING],
    };
    if (!style.knobs[LIBC] || !span.out || !is_fill_or_copy(pass))
        return passes[width_index(style)](span);
    if (span.in[0])
        memcpy(span.out, span.in[0], count * GRANULE);
    else
        memset(span.out, 0, count * GRANULE);
    return 0;
}

/* Threads are started before the clock is, and spin: a floor pays for no wake-up. */
struct crew {
    const struct bench_pass *passes;
    struct style style;
    atomic_size_t arrived, size, done; /* `size` is 0 until the start */
    atomic_llong sink;
};

static void run_share(struct crew *crew, size_t thread, size_t threads) {
    size_t lanes = lane_counts[crew->style.knobs[LANES]];
    long long result = 0;
    for (const struct bench_pass *pass = crew->passes; pass < crew->passes + PASS_LIMIT; pass++) {
        size_t granules = (pass->bytes + GRANULE - 1) / GRANULE;
        size_t before = granules * thread / threads;
        size_t count = granules * (thread + 1) / threads - before;
        size_t first = pass->offset / GRANULE + before, rest = count % lanes;
        if (count == 0)
            continue;
        result ^= run_granules(pass, crew->style, first, count - rest, lanes);
        result ^= run_granules(pass, crew->style, first + count - rest, rest, 1);
    }
    crew->sink ^= result; /* a locked instruction, which also drains streaming stores */
    crew->done++;
}

static void *help(void *argument) {
    struct crew *crew = argument;
    size_t thread = ++crew->arrived;
    while (crew->size == 0)
        sched_yield();
    run_share(crew, thread, crew->size);
    return NULL;
}

double passes_run(struct bench_case *c, struct style style) {
    struct team *team = c->team;
    struct crew crew = {.passes = c->passes, .style = style};
    pthread_t helpers[CPU_SETSIZE];
    size_t wanted = team->info.is_gpu ? 0 : (size_t)team->info.threads - 1;
    size_t started = 0;
    while (started < wanted && started < CPU_SETSIZE &&
           pthread_create(&helpers[started], NULL, help, &crew) == 0)
        started++;
    if (started < wanted)
        failure_set(&team->job->failure, EXIT_FAILURE, "cannot start %zu threads", wanted);
    while (crew.arrived < started)
        sched_yield();

    team_agree(team);
    double start = seconds_now();
    crew.size = started + 1;
    run_share(&crew, 0, started + 1);
    while (crew.done <= started)
        sched_yield();
    double seconds = seconds_now() - start;

    while (started > 0)
        pthread_join(helpers[--started], NULL);
    return seconds;
}

void passes_describe(struct style style, char *text, size_t size) {
    if (style.knobs[LIBC])
        snprintf(text, size, "memcpy or memset");
    else
        snprintf(text, size, "vector=%d lanes=%zu skew=%zu prefetch=%zu streaming=%d",
                 16 << width_index(style), lane_counts[style.knobs[LANES]],
                 skews[style.knobs[SKEW]], prefetch_distances[style.knobs[PREFETCH]],
                 style.knobs[STREAMING]);
}

struct style passes_choices(const struct bench_case *c) {
    const struct bench_pass *pass = c->passes;
    bool copies = pass->in[0] && pass->out && pass->in[0] != pass->out;
    return (struct style){{[STREAMING] = pass->out ? 2 : 1,
                           [LANES] = sizeof lane_counts / sizeof *lane_counts,
                           [SKEW] = copies ? sizeof skews / sizeof *skews : 1,
                           [PREFETCH] = sizeof prefetch_distances / sizeof *prefetch_distances,
                           [WIDTH] = width_count(),
                           [LIBC] = is_fill_or_copy(pass) ? 2 : 1}};
}

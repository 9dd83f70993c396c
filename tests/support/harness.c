#include "harness.h"

#include <math.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>

#include "contexts.h"
#include "mpi_session.h"

/* One wrong tensor would otherwise fill the log. */
enum { MOST_REPORTS = 8 };

typedef struct deferred {
    void (*release)(void *);
    void *object;
    struct deferred *next;
} deferred;

static int rank, ranks, failures;
static int report_fd = STDOUT_FILENO;
static const test *current;
static bool is_skipped;
static shardloss_kernel_shape shape;
static char description[512];
static deferred *cleanups;

const void *test_parameter(void) {
    return current->parameter;
}

shardloss_kernel_shape test_shape(void) {
    return shape;
}

int world_rank(void) {
    return rank;
}

int world_ranks(void) {
    return ranks;
}

void skip_test(void) {
    is_skipped = true;
}

void describe(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(description, sizeof description, format, arguments);
    va_end(arguments);
}

bool expect_at(const char *file, int line, bool held, const char *format, ...) {
    if (held || ++failures > MOST_REPORTS)
        return held;
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    dprintf(report_fd, "# %s:%d: rank %d of %d: %s [%s: %s]\n", file, line, rank, ranks, text,
            current->name, description);
    return false;
}

bool expect_near_at(const char *file, int line, const char *what, int64_t index, double got,
                    double want, double bound) {
    bool held = isnan(want) ? isnan(got) : isinf(want) ? got == want : fabs(got - want) <= bound;
    return held || expect_at(file, line, false, "%s[%lld] is %.17g, not %.17g within %.3g", what,
                             (long long)index, got, want, bound);
}

static bool has_words(const char *message, const char *words) {
    while (*words) {
        size_t length = strcspn(words, "|");
        if (!memmem(message, strlen(message), words, length))
            return false;
        words += length + (words[length] == '|');
    }
    return true;
}

bool expect_status_at(const char *file, int line, const shardloss_context *context,
                      shardloss_status got, shardloss_status want, const char *words) {
    const char *message = got == SHARDLOSS_OK ? "" : shardloss_message(context);
    bool explained = got == SHARDLOSS_OK || (*message && has_words(message, words));
    return expect_at(file, line, got == want && explained,
                     "got status %d \"%s\", not status %d with \"%s\"", got, message, want, words);
}

bool expect_same_at(const char *file, int line, const char *what, uint64_t digest) {
    uint64_t extremes[2] = {digest, ~digest};
    PMPI_Allreduce(MPI_IN_PLACE, extremes, 2, MPI_UINT64_T, MPI_BOR, MPI_COMM_WORLD);
    return expect_at(file, line, extremes[0] == ~extremes[1], "ranks differ in: %s", what);
}

bool expect_common_failure_at(const char *file, int line, const shardloss_context *context,
                              shardloss_status got, shardloss_status want, const char *words) {
    const char *message = got == SHARDLOSS_OK ? "(success)" : shardloss_message(context);
    bool same = expect_same_at(file, line, message, digest_bytes(got, message, strlen(message)));
    return expect_status_at(file, line, context, got, want, words) && same;
}

void give_up(const char *file, int line, const char *what) {
    dprintf(report_fd, "Bail out! %s:%d: rank %d: %s\n", file, line, rank, what);
    _exit(EXIT_FAILURE);
}

bool any_rank_failed(void) {
    int most;
    PMPI_Allreduce(&failures, &most, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
    return most > 0;
}

void defer(void (*release)(void *), void *object) {
    deferred *entry = malloc(sizeof *entry);
    require(entry);
    *entry = (deferred){release, object, cleanups};
    cleanups = entry;
}

void *scratch(size_t count, size_t size) {
    void *memory = calloc(count ? count : 1, size);
    require(memory);
    defer(free, memory);
    return memory;
}

void release_scratch(void) {
    while (cleanups) {
        deferred *entry = cleanups;
        cleanups = entry->next;
        entry->release(entry->object);
        free(entry);
    }
}

typedef struct variable {
    const char *name, *value;
} variable;

static void set_variable(void *object) {
    const variable *v = object;
    require(!(v->value ? setenv(v->name, v->value, 1) : unsetenv(v->name)));
}

void set_for_this_test(const char *name, const char *value) {
    const char *now = getenv(name);
    variable *before = scratch(1, sizeof *before);
    *before = (variable){name, now ? memcpy(scratch(strlen(now) + 1, 1), now, strlen(now)) : NULL};
    defer(set_variable, before);
    set_variable(&(variable){name, value});
}

uint64_t digest_bytes(uint64_t digest, const void *bytes, size_t size) {
    for (size_t i = 0; i < size; i++)
        digest = (digest + ((const unsigned char *)bytes)[i] + 1) * 0x9e3779b97f4a7c15U;
    return digest;
}

static void run_on_all_ranks(void **state) {
    /* cmocka would survive a crash, and leave the other ranks waiting. */
    signal(SIGSEGV, SIG_DFL);
    signal(SIGBUS, SIG_DFL);
    signal(SIGILL, SIG_DFL);
    current = *state;
    failures = 0;
    is_skipped = false;
    description[0] = '\0';
    current->run();
    release_scratch();
    assert_false(any_rank_failed());
    if (is_skipped)
        skip();
}

static int run_group(const char *name, const test *tests, size_t count) {
    struct CMUnitTest *units = calloc(count, sizeof *units);
    require(units);
    size_t chosen = 0;
    for (const test *t = tests; t < tests + count; t++)
        if (ranks >= t->fewest_ranks && (ranks <= t->most_ranks || !t->most_ranks))
            units[chosen++] = (struct CMUnitTest){t->name, run_on_all_ranks, NULL, NULL, (void *)t};
    int failed = chosen ? _cmocka_run_group_tests(name, units, chosen, NULL, NULL) : 0;
    close_shared_contexts();
    free(units);
    return failed;
}

static void start(int argc, char **argv) {
    on_cuda();
    start_mpi(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    report_fd = dup(STDOUT_FILENO);
    if (rank > 0)
        require(freopen("/dev/null", "w", stdout));
    cmocka_set_message_output(CM_OUTPUT_TAP);
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
}

static int finish(int failed) {
    end_mpi();
    return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}

int run_once(int argc, char **argv, const test *tests, size_t count) {
    start(argc, argv);
    return finish(run_group("default shape", tests, count));
}

int run_in_both_shapes(int argc, char **argv, const test *tests, size_t count) {
    if (on_cuda() || getenv("SHARDLOSS_KERNEL_SHAPE"))
        return run_once(argc, argv, tests, count);
    start(argc, argv);
    shape = SHARDLOSS_SHAPE_CPU;
    int failed = run_group("cpu shape", tests, count);
    shape = SHARDLOSS_SHAPE_GPU;
    return finish(failed + run_group("gpu shape", tests, count));
}

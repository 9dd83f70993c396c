/* cmocka on several ranks at once.
 *
 * A cmocka assertion leaves its test at once, which would strand the other ranks in a collective.
 * So tests use expect(), which notes a failure and goes on; when a test ends, every rank asserts
 * that no rank noted one. Rank 0 reports, as TAP on stdout. Nothing here writes to stderr. */
#ifndef TESTS_HARNESS_H
#define TESTS_HARNESS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <shardloss.h>

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define PRINTF_LIKE(n) __attribute__((format(printf, n, (n) + 1)))

typedef struct test {
    const char *name;
    void (*run)(void);
    const void *parameter;        /* for test_parameter() */
    int fewest_ranks, most_ranks; /* outside these it is left out; 0: no limit */
} test;

#define TEST_AT(function, fewest_ranks, most_ranks)                                                \
    { #function, function, NULL, fewest_ranks, most_ranks }
#define TEST(function) TEST_AT(function, 0, 0)
#define TEST_OF_RANKS(function) TEST_AT(function, 2, 0)

/* The body of main(). argv[1], if given, is a pattern for the names of the tests to run.
 * run_in_both_shapes runs the list in each kernel shape, or in $SHARDLOSS_KERNEL_SHAPE alone.
 * CUDA has only the gpu shape. */
int run_in_both_shapes(int argc, char **argv, const test *tests, size_t count);
int run_once(int argc, char **argv, const test *tests, size_t count);

const void *test_parameter(void);
shardloss_kernel_shape test_shape(void);
int world_rank(void);
int world_ranks(void);

/* Reports the test as skipped, once it returns. All ranks call it. */
void skip_test(void);

/* Names the input in hand, for the failures that follow in this test. */
void describe(const char *format, ...) PRINTF_LIKE(1);

/* Each returns whether it held. Only the main thread may call them. */
#define expect(condition, ...) expect_at(__FILE__, __LINE__, condition, __VA_ARGS__)
#define expect_true(condition) expect(condition, "%s", #condition)
#define expect_near(what, index, got, want, bound)                                                 \
    expect_near_at(__FILE__, __LINE__, what, index, got, want, bound)
#define expect_ok(context, call) expect_status(context, call, SHARDLOSS_OK, "")
/* The message must hold each of the words, which are separated by '|'. */
#define expect_status(context, call, status, words)                                                \
    expect_status_at(__FILE__, __LINE__, context, call, status, words)
/* Collective, as is the next. */
#define expect_same_on_all_ranks(what, digest) expect_same_at(__FILE__, __LINE__, what, digest)
#define expect_common_failure(context, call, status, words)                                        \
    expect_common_failure_at(__FILE__, __LINE__, context, call, status, words)

bool expect_at(const char *file, int line, bool held, const char *format, ...) PRINTF_LIKE(4);
bool expect_near_at(const char *file, int line, const char *what, int64_t index, double got,
                    double want, double bound);
bool expect_status_at(const char *file, int line, const shardloss_context *context,
                      shardloss_status got, shardloss_status want, const char *words);
bool expect_same_at(const char *file, int line, const char *what, uint64_t digest);
bool expect_common_failure_at(const char *file, int line, const shardloss_context *context,
                              shardloss_status got, shardloss_status want, const char *words);

/* Ends the whole job, when the test's own set-up fails. */
#define require(condition) ((condition) ? (void)0 : give_up(__FILE__, __LINE__, #condition))
_Noreturn void give_up(const char *file, int line, const char *what);

/* Collective. */
bool any_rank_failed(void);

/* Zeroed memory and clean-ups, which last until release_scratch() or the end of the test. */
void *scratch(size_t count, size_t size);
void defer(void (*release)(void *), void *object);
void release_scratch(void);

/* Sets an environment variable, or unsets it for NULL, for as long as scratch memory lasts. */
void set_for_this_test(const char *name, const char *value);

/* Folds bytes into a hash. Start from 0. */
uint64_t digest_bytes(uint64_t digest, const void *bytes, size_t size);

#endif

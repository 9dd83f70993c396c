/* What the tests of shardloss/data.h share. */
#ifndef TESTS_DATA_COMMON_H
#define TESTS_DATA_COMMON_H

#include "../support/contexts.h"
#include "../support/tensor.h"

/* None of these calls is collective, so more ranks would add nothing. */
#define LOCAL_TEST(function) TEST_AT(function, 0, 2)

/* Flags for a kind of context. On PoCL, one thread means the device without a pool. */
enum { OWN_MEMORY = 1, ONE_THREAD = 2, SETUPS = 4 };

shardloss_config config_for(int setup);
/* Scratch, like memory. */
shardloss_context *context_for(int setup);

/* Runs seeded, numbered cases on each kind of context, and releases scratch memory after each. */
void for_each_setup(void (*run)(shardloss_context *, rng *, int), int cases);

/* Runs the tests in both shapes, with a pool of threads whatever cores the rank is bound to. */
int run_data_tests(int argc, char **argv, const test *tests, size_t count);

/* Under a simulator, which is slow and has no threads. */
bool is_small_run(void);

DLDataType draw_type(rng *random);
/* Up to `most` elements, in at least `fewest_axes` axes. Rows are along the first. */
dimensions draw_dimensions(rng *random, int fewest_axes, int64_t most);
dimensions matrix(int64_t rows, int64_t columns);

/* On the context's device, or on the host for NULL; with a drawn layout, or packed for NULL. */
layout layout_on(const shardloss_context *context, rng *random);

/* Its elements are random bits. */
tensor *random_tensor(rng *random, DLDataType type, dimensions dims, layout how);

/* Whether column `column` of `got` has the bits, or the widened values, of `want`'s. NULL is zeros.
 * Rows of a multiplexed tensor are columns here. */
bool expect_column(const tensor *got, const tensor *want, int64_t column);
bool expect_elements(const tensor *got, const tensor *want);

/* Waits for the event, expects success, and releases it. */
void expect_completes(shardloss_event *event);

#endif

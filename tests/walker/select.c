/* Top-k where the gpu walker's list fills many times, or leaves the group's memory. */
#include <math.h>

#include "../loss/trial.h"

enum { VOCAB = 9001 };
enum { SCATTERED, RISING, FALLING, TIED, MOSTLY_MASKED, ORDERS }; /* a row has each */

static double logit_of(int order, int j) {
    int scattered = j * 7919 % VOCAB;
    switch (order) {
    case SCATTERED:
        return scattered / 1024.0;
    case RISING:
        return j / 1024.0;
    case FALLING:
        return -j / 1024.0;
    case TIED:
        return scattered % 3;
    default:
        return scattered < 40 ? (double)scattered : -INFINITY;
    }
}

static void finds_the_best(void) {
    batch *b = batch_new(ORDERS, VOCAB, NULL, NULL);
    for (int i = 0; i < ORDERS * VOCAB; i++)
        b->logits[i] = logit_of(i / VOCAB, i % VOCAB);
    trial *t = trial_new(b, (placement){.shard = cut_shard(VOCAB, VOCAB / 3)});
    trial_ask_top(t, *(const int *)test_parameter());
    trial_run(t, TOPK);
}

int main(int argc, char **argv) {
    const test tests[] = {
        {"one", finds_the_best, &(int){1}, 1, 2},
        {"most_in_the_groups_memory", finds_the_best, &(int){1024}, 1, 2},
        {"fewest_outside_it", finds_the_best, &(int){1025}, 1, 2},
        {"all", finds_the_best, &(int){VOCAB}, 1, 2},
    };
    return run_in_both_shapes(argc, argv, tests, COUNT(tests));
}

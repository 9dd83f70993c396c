/* Contexts side by side, and one context for a long time. */
#include <malloc.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "../loss/trial.h"

enum { THREADS = 2, CALLS_A_THREAD = 200 };

typedef struct worker {
    trial *trial;
    MPI_Comm comm;
    uint64_t expected;
    int wrong;
} worker;

static uint64_t outcome(const trial *t) {
    return tensor_digest(tensor_digest(0, t->rows[ROW_LOSS]), t->output);
}

/* Makes its context, and so builds its kernel, while the other thread does. */
static void *work(void *argument) {
    worker *w = argument;
    shardloss_config config = SHARDLOSS_CONFIG_INIT;
    config.comm = &w->comm;
    w->wrong = shardloss_context_create(&config, &w->trial->context) != SHARDLOSS_OK;
    for (int i = 0; i < CALLS_A_THREAD && !w->wrong; i++) {
        tensor_set(w->trial->rows[ROW_LOSS], 0, 0, -1);
        shardloss_status status = trial_call(w->trial, LOSS_GRAD);
        w->expected = i == 0 ? outcome(w->trial) : w->expected;
        bool right = status == SHARDLOSS_OK && outcome(w->trial) == w->expected;
        w->wrong = shardloss_agree(w->trial->context, !right, "wrong") != SHARDLOSS_OK;
    }
    return NULL;
}

static void two_contexts_on_two_threads(void) {
    int level;
    MPI_Query_thread(&level);
    require(level == MPI_THREAD_MULTIPLE);
    worker workers[THREADS];
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++) {
        rng random = {i};
        recipe wanted = {i ? BF16 : F32, F32, LABEL};
        batch *b = draw_batch(&random, wanted, (dimensions){2, {20 + 50 * i, 700}, 1});
        workers[i] = (worker){.trial = trial_new(b, (placement){.shard = even_shard(b->vocab)})};
        MPI_Comm_dup(MPI_COMM_WORLD, &workers[i].comm);
    }
    for (int i = 0; i < THREADS; i++)
        require(pthread_create(&threads[i], NULL, work, &workers[i]) == 0);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    for (worker *w = workers; w < workers + THREADS; w++) {
        expect(!w->wrong, "%s", shardloss_message(w->trial->context));
        trial_run(w->trial, LOSS_GRAD);
        expect_true(outcome(w->trial) == w->expected);
        shardloss_context_destroy(w->trial->context);
        MPI_Comm_free(&w->comm);
    }
}

static int64_t heap_bytes(void) {
    struct mallinfo2 heap = mallinfo2();
    return (int64_t)(heap.uordblks + heap.hblkhd);
}

static int64_t resident_bytes(void) {
    char text[128] = "";
    FILE *file = fopen("/proc/self/statm", "r");
    require(file && fgets(text, sizeof text, file));
    fclose(file);
    char *resident;
    strtoll(text, &resident, 10);
    return strtoll(resident, NULL, 10) * sysconf(_SC_PAGESIZE);
}

/* The heap's limit is under 3 bytes a call: less than any leak of an allocation a call. */
static void no_growth_in_100000_calls(void) {
    enum { SIZES = 13, VOCAB = 200, WARM_UP = 2000, CALLS = 100000 };
    trial *trials[SIZES];
    rng random = {5};
    for (int i = 0; i < SIZES; i++) {
        dimensions dims = {2, {1 + i * i / 2, VOCAB}, 1};
        trials[i] = trial_new(draw_batch(&random, (recipe){F32, F32, LABEL}, dims),
                              (placement){.shard = even_shard(VOCAB)});
    }
    int64_t heap = 0, resident = 0, failures = 0;
    for (int call = -WARM_UP; call < CALLS; call++) {
        if (call == 0) {
            heap = heap_bytes();
            resident = resident_bytes();
        }
        failures += trial_call(DRAW_FROM(&random, trials), LOSS_GRAD) != SHARDLOSS_OK;
    }
    heap = heap_bytes() - heap;
    resident = resident_bytes() - resident;
    expect(failures == 0, "%lld calls failed", (long long)failures);
    expect(heap < 256 << 10, "the heap grew by %lld bytes", (long long)heap);
    expect(resident < 4 << 20, "resident memory grew by %lld bytes", (long long)resident);
    trial_run(trials[SIZES - 1], LOSS_GRAD);
}

int main(int argc, char **argv) {
    const test tests[] = {TEST(two_contexts_on_two_threads), TEST(no_growth_in_100000_calls)};
    return run_once(argc, argv, tests, COUNT(tests));
}

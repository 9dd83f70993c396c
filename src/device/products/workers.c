/* The host's threads. They last for one task, which is milliseconds long: a pool that spun between
 * tasks would take the cores from the loss's kernels, which run on PoCL's threads. */
#include <pthread.h>

#include "src/device/products/algebra.h"

enum { MOST_WORKERS = 256 };

typedef struct worker {
    sl_algebra algebra;
    sl_work *work;
    const void *task;
    int number, workers;
    bool has_thread;
    pthread_t thread;
    sl_error error;
} worker;

int sl_workers_for(const sl_algebra *algebra, int64_t units, int64_t worth) {
    int64_t most = algebra->on_host ? sl_min(algebra->threads, MOST_WORKERS) : 1;
    return (int)sl_max(1, sl_min(most, units / worth));
}

static void *run_worker(void *argument) {
    worker *w = argument;
    w->algebra.threads = 1;
    w->algebra.error = &w->error;
    w->work(&w->algebra, w->task, w->number, w->workers);
    return NULL;
}

void sl_run_workers(const sl_algebra *algebra, int workers, sl_work *work, const void *task) {
    if (sl_algebra_failed(algebra))
        return;
    worker all[workers];
    for (int i = 0; i < workers; i++) {
        all[i] = (worker){*algebra, work, task, .number = i, .workers = workers};
        all[i].has_thread = i > 0 && pthread_create(&all[i].thread, NULL, run_worker, &all[i]) == 0;
    }
    for (worker *w = all; w < all + workers; w++) {
        if (w->has_thread)
            pthread_join(w->thread, NULL);
        else
            run_worker(w);
        if (w->error.status != SHARDLOSS_OK)
            sl_set_error(algebra->error, w->error.status, "%s", w->error.message);
    }
}

/* A program built against the headers of release 0.1.0 runs on today's library. Each struct ends at
 * a page that cannot be touched. The harness has today's headers, so this does without it. */
#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "../support/mpi_session.h"
#include "released.h"

static shardloss_context *context;
static int rank, failures;

static void *at_page_end(const void *value, size_t bytes) {
    size_t page = (size_t)getpagesize();
    char *pages = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED || mprotect(pages + page, page, PROT_NONE) != 0)
        abort();
    return memcpy(pages + page - bytes, value, bytes);
}

#define GUARDED(type, ...) ((type *)at_page_end(&(type)__VA_ARGS__, sizeof(type)))

static void report(const char *name, shardloss_status status, bool right) {
    failures += status || !right;
    if (rank == 0 || status || !right)
        printf("%s - %s %s\n", status || !right ? "not ok" : "ok", name,
               shardloss_message(context));
}

static bool is_near(double got, double want) {
    return fabs(got - want) < 1e-5;
}

static DLTensor floats(float *data, int axes, int64_t *shape) {
    return (DLTensor){data, {kDLCPU, 0}, axes, {kDLFloat, 32, 1}, shape, NULL, 0};
}

/* Each rank has two classes with equal logits, and the label is the first of all. */
static shardloss_problem *problem_of(const DLTensor *logits) {
    static int64_t label, one = 1;
    static DLTensor labels = {&label, {kDLCPU, 0}, 1, {kDLInt, 64, 1}, &one, NULL, 0};
    shardloss_problem *problem = GUARDED(shardloss_problem, SHARDLOSS_PROBLEM_INIT);
    problem->logits = logits;
    problem->labels = &labels;
    return problem;
}

static void check_loss(int ranks, size_t problem_size, const char *name) {
    float values[] = {3, 3};
    DLTensor logits = floats(values, 2, (int64_t[]){1, 2});
    shardloss_problem *problem = problem_of(&logits);
    problem->size = problem_size;
    shardloss_upstream *upstream = GUARDED(shardloss_upstream, SHARDLOSS_UPSTREAM_INIT);
    shardloss_results *results = GUARDED(shardloss_results, SHARDLOSS_RESULTS_INIT);
    upstream->loss = 2;
    shardloss_status status = shardloss_loss_grad(context, at_page_end(problem, problem_size),
                                                  upstream, results, &logits);
    report(name, status,
           is_near(results->loss, log(2 * ranks)) && results->count == 1 &&
               is_near(values[0], 1.0 / ranks - 2 * (rank == 0)) &&
               is_near(values[1], 1.0 / ranks));
}

static void check_layer(int ranks) {
    float state[] = {2}, weights[] = {1, 1}, gradients[2] = {0};
    DLTensor hidden = floats(state, 2, (int64_t[]){1, 1});
    DLTensor weight = floats(weights, 2, (int64_t[]){2, 1});
    DLTensor gradient = floats(gradients, 2, weight.shape);
    shardloss_linear *layer = GUARDED(shardloss_linear, SHARDLOSS_LINEAR_INIT);
    shardloss_results *results = GUARDED(shardloss_results, SHARDLOSS_RESULTS_INIT);
    layer->hidden = &hidden;
    layer->weight = &weight;
    layer->weight_gradient = &gradient;
    shardloss_status status =
        shardloss_linear_loss(context, layer, problem_of(NULL), NULL, results);
    report("fused_layer", status,
           is_near(results->loss, log(2 * ranks)) && is_near(gradients[1], 1.0 / ranks));
}

/* The first step moves a parameter by the learning rate, against its gradient. */
static void check_adamw(void) {
    float values[] = {0, 5, 0, 0};
    int64_t one = 1;
    DLTensor t[4];
    for (int i = 0; i < 4; i++)
        t[i] = floats(&values[i], 1, &one);
    shardloss_status status = shardloss_adamw_step(
        context, GUARDED(shardloss_adamw, SHARDLOSS_ADAMW_INIT), &t[0], &t[1], &t[2], &t[3]);
    report("adamw", status, is_near(values[0], -1e-3));
}

static shardloss_status allgather(void *user, const void *mine, void *all, size_t bytes) {
    (void)user;
    MPI_Allgather(mine, (int)bytes, MPI_BYTE, all, (int)bytes, MPI_BYTE, MPI_COMM_WORLD);
    return SHARDLOSS_OK;
}

int main(int argc, char **argv) {
    int ranks = 0;
    start_mpi(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    shardloss_config *config = GUARDED(shardloss_config, SHARDLOSS_CONFIG_INIT);
    /* What was padding then may hold anything. */
    memset(&config->separate_memory + 1, 0xff, sizeof(int));
    config->collective = GUARDED(
        shardloss_collective, {sizeof(shardloss_collective), rank, ranks, NULL, allgather, NULL});
    shardloss_info *info = GUARDED(shardloss_info, SHARDLOSS_INFO_INIT);
    shardloss_status status = shardloss_context_create(config, &context);
    status = status ? status : shardloss_context_info(context, info);
    report("context", status, info->size == sizeof *info && info->ranks == ranks && info->device);
    check_loss(ranks, sizeof(shardloss_problem), "loss");
    check_loss(ranks, offsetof(shardloss_problem, label_weights), "struct_cut_after_the_labels");
    check_layer(ranks);
    check_adamw();
    shardloss_context_destroy(context);
    end_mpi();
    return failures ? EXIT_FAILURE : EXIT_SUCCESS;
}

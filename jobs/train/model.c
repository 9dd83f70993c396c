#include "train/model.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <unistd.h>

enum { TOP = 5 };

struct shape model_shape(const struct model *model, enum parameter parameter) {
    return (struct shape){parameter == WEIGHT ? 2 : 1, {model->settings->classes, model->width}};
}

static bool join_grid(struct model *model) {
    struct job *job = model->job;
    int shards = (int)model->settings->tensor_parallel, shard = job->rank % shards;
    model->replica = job->rank / shards;
    model->replicas = job->ranks / shards;
    shardloss_even_shard(model->settings->classes, shard, shards, &model->start, &model->count);
    WITH_DEADLINE(job, "MPI_Comm_split",
                  (MPI_Comm_split(MPI_COMM_WORLD, model->replica, shard, &model->same_replica),
                   MPI_Comm_split(MPI_COMM_WORLD, shard, model->replica, &model->same_shard)));
    return job_agree(job, job_context(job, model->same_replica, &model->context));
}

/* The system would grant too much memory, and kill the process later. */
static bool check_size(const struct model *model) {
    shardloss_info device = SHARDLOSS_INFO_INIT;
    shardloss_context_info(model->context, &device);
    double bytes = (double)model->count * (double)model->width * sizeof(float);
    double limit = (double)device.buffer_limit;
    if (!device.is_gpu)
        limit =
            fmin(limit, (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE) / ROLES);
    return bytes <= limit ||
           REFUSE(&model->job->failure,
                  "%" PRId64 " classes give a rank %.3g GB of weights, and its limit is %.3g GB: "
                  "share them among more devices",
                  model->settings->classes, bytes / 1e9, limit / 1e9);
}

bool model_create(struct model *model, struct job *job, const struct train_settings *settings,
                  int64_t width, const DLTensor *class_weights) {
    *model = (struct model){.job = job,
                            .settings = settings,
                            .width = width,
                            .parameters = settings->no_bias ? 1 : PARAMETERS,
                            .class_weights = class_weights};
    if (!join_grid(model))
        return false;
    bool ok = check_size(model);
    for (int parameter = 0; parameter < model->parameters; parameter++) {
        struct shape shard = model_shape(model, parameter);
        shard.length[0] = model->count;
        for (int role = 0; ok && role < ROLES; role++)
            ok = array_create(&model->arrays[parameter][role], job, model->context, &shard);
    }
    return job_agree(job, ok);
}

void model_destroy(struct model *model) {
    for (int parameter = 0; parameter < PARAMETERS; parameter++)
        for (int role = 0; role < ROLES; role++)
            array_free(&model->arrays[parameter][role]);
    shardloss_context_destroy(model->context);
    if (model->replicas) {
        MPI_Comm_free(&model->same_replica);
        MPI_Comm_free(&model->same_shard);
    }
}

/* The loss is summed, and `gain` is its upstream gradient. */
static bool run_layer(struct model *model, const struct rows *rows, shardloss_linear layer,
                      double gain, struct sums *sums) {
    int64_t shape[] = {rows->count, model->width};
    DLTensor features = host_tensor(rows->features, TYPE_F32, 2, shape);
    DLTensor labels = host_tensor(rows->labels, TYPE_I64, 1, shape);
    layer.hidden = &features;
    layer.weight = array_tensor(&model->arrays[WEIGHT][VALUE]);
    layer.bias = array_tensor(&model->arrays[BIAS][VALUE]);
    shardloss_problem problem = model->settings->loss;
    problem.labels = &labels;
    problem.class_weights = model->class_weights;
    problem.reduction = SHARDLOSS_SUM;
    shardloss_upstream upstream = SHARDLOSS_UPSTREAM_INIT;
    upstream.loss = gain;
    shardloss_results results = SHARDLOSS_RESULTS_INIT;
    shardloss_status status =
        shardloss_linear_loss(model->context, &layer, &problem, &upstream, &results);
    sums->loss += results.sum;
    sums->weight += results.denominator;
    sums->count += (double)results.count;
    return job_agree(model->job, job_check(model->job, model->context, status));
}

bool model_evaluate(struct model *model, const struct rows *rows, bool accuracy,
                    struct sums *sums) {
    int64_t k = model->settings->classes < TOP ? model->settings->classes : TOP;
    int64_t shape[] = {rows->count, k}, *best = calloc(rows->count * k + 1, sizeof *best);
    DLTensor top = host_tensor(best, TYPE_I64, 2, shape);
    shardloss_linear layer = SHARDLOSS_LINEAR_INIT;
    layer.top_classes = accuracy ? &top : NULL;
    bool ok = job_agree(model->job, best || FAIL(&model->job->failure, "out of memory")) &&
              run_layer(model, rows, layer, 0, sums);
    for (int64_t i = 0; ok && best && accuracy && i < rows->count * k; i++)
        if (best[i] >= 0 && best[i] == rows->labels[i / k]) {
            sums->top1 += i % k == 0;
            sums->top5++;
        }
    free(best);
    return ok;
}

static bool sum_over_replicas(struct model *model, enum parameter parameter) {
    struct array *gradient = &model->arrays[parameter][GRADIENT];
    bool ok = true;
    /* A rank that fails still takes part in every sum, as the others wait for it. */
    for (struct piece piece = {0}; array_next_piece(gradient, &piece);) {
        ok = ok && array_fetch(gradient, &piece);
        WITH_DEADLINE(model->job, "the sum of the replicas' gradients",
                      MPI_Allreduce(MPI_IN_PLACE, piece.values, (int)piece.count, MPI_FLOAT,
                                    MPI_SUM, model->same_shard));
        ok = ok && array_store(gradient, &piece);
    }
    return job_agree(model->job, ok);
}

bool model_gradient(struct model *model, const struct rows *rows, double denominator,
                    struct sums *sums) {
    shardloss_linear layer = SHARDLOSS_LINEAR_INIT;
    layer.weight_gradient = array_tensor(&model->arrays[WEIGHT][GRADIENT]);
    layer.bias_gradient = array_tensor(&model->arrays[BIAS][GRADIENT]);
    bool ok = run_layer(model, rows, layer, denominator > 0 ? 1 / denominator : 0, sums);
    for (int parameter = 0; ok && model->replicas > 1 && parameter < model->parameters; parameter++)
        ok = sum_over_replicas(model, parameter);
    return ok;
}

bool model_update(struct model *model, int64_t step) {
    const struct train_settings *s = model->settings;
    const shardloss_adamw adamw = {sizeof adamw,    step,     train_learning_rate(s, step),
                                   s->beta1,        s->beta2, s->epsilon,
                                   s->weight_decay, NULL};
    bool ok = true;
    for (int parameter = 0; ok && parameter < model->parameters; parameter++) {
        struct array *arrays = model->arrays[parameter];
        ok = job_check(model->job, model->context,
                       shardloss_adamw_step(model->context, &adamw, array_tensor(&arrays[VALUE]),
                                            array_tensor(&arrays[GRADIENT]),
                                            array_tensor(&arrays[FIRST_MOMENT]),
                                            array_tensor(&arrays[SECOND_MOMENT])));
    }
    return job_agree(model->job, ok);
}

void model_total(const struct model *model, struct sums *sums) {
    WITH_DEADLINE(model->job, "the sum of the replicas' losses",
                  MPI_Allreduce(MPI_IN_PLACE, sums, sizeof *sums / sizeof(double), MPI_DOUBLE,
                                MPI_SUM, model->same_shard));
}

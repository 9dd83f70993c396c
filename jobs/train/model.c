#include "train/model.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <unistd.h>

#include "cli/random.h"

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

/* Without other replicas to sum it over, the layer applies the weight's gradient as it makes it. */
static int roles_of(const struct model *model, enum parameter parameter) {
    return parameter == WEIGHT && model->replicas == 1 ? GRADIENT : ROLES;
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
                            .parameters = train_has_bias(settings) ? PARAMETERS : 1,
                            .class_weights = class_weights};
    if (!join_grid(model))
        return false;
    bool ok = check_size(model);
    for (int parameter = 0; parameter < model->parameters; parameter++) {
        struct shape shard = model_shape(model, parameter);
        shard.length[0] = model->count;
        for (int role = 0; ok && role < roles_of(model, parameter); role++)
            ok = array_create(&model->arrays[parameter][role], job, model->context, &shard);
    }
    return job_agree(job, ok);
}

void model_destroy(struct model *model) {
    for (int parameter = 0; parameter < PARAMETERS; parameter++)
        for (int role = 0; role < ROLES; role++)
            array_free(&model->arrays[parameter][role]);
    sampler_free(&model->sampler);
    shardloss_context_destroy(model->context);
    if (model->replicas) {
        MPI_Comm_free(&model->same_replica);
        MPI_Comm_free(&model->same_shard);
    }
}

bool model_randomise(struct model *model) {
    struct array *weight = &model->arrays[WEIGHT][VALUE];
    uint64_t seed = random_bits(model->settings->seed, UINT64_MAX);
    float spread = 1 / sqrtf((float)model->width);
    bool ok = true;
    for (struct piece piece = {0}; ok && array_next_piece(weight, &piece);) {
        int64_t first = (model->start + piece.box.start[0]) * model->width;
        for (int64_t i = 0; i < piece.count; i++)
            piece.values[i] = spread * random_normal(seed, first + i);
        ok = array_store(weight, &piece);
    }
    return job_agree(model->job, ok);
}

static DLTensor batch_labels(const struct rows *rows) {
    return host_tensor(rows->labels, TYPE_I64, 1, (int64_t *)&rows->in_batch);
}

/* Over all classes. `labels` are the whole batch's. */
static shardloss_problem whole_problem(const struct model *model, const DLTensor *labels) {
    shardloss_problem problem = model->settings->loss;
    problem.start = model->start;
    problem.vocab_size = model->settings->classes;
    problem.labels = labels;
    problem.class_weights = model->class_weights;
    problem.reduction = SHARDLOSS_SUM;
    return problem;
}

/* On this replica's part of the problem's labels. `gain` is the upstream gradient of the sum. */
static bool run_layer(struct model *model, const struct rows *rows, shardloss_linear layer,
                      shardloss_problem problem, double gain, struct sums *sums) {
    int64_t shape[] = {rows->count, model->width};
    DLTensor features = host_tensor(rows->features, TYPE_F32, 2, shape);
    DLTensor labels =
        host_tensor((int64_t *)problem.labels->data + rows->first, TYPE_I64, 1, shape);
    layer.hidden = &features;
    layer.weight = array_tensor(&model->arrays[WEIGHT][VALUE]);
    layer.bias = array_tensor(&model->arrays[BIAS][VALUE]);
    layer.normalize = model->settings->normalize;
    problem.labels = &labels;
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
    DLTensor labels = batch_labels(rows);
    shardloss_problem problem = whole_problem(model, &labels);
    memcpy(problem.margin, ((shardloss_problem)SHARDLOSS_PROBLEM_INIT).margin,
           sizeof problem.margin);
    bool ok = job_agree(model->job, best || FAIL(&model->job->failure, "out of memory")) &&
              run_layer(model, rows, layer, problem, 0, sums);
    for (int64_t i = 0; ok && best && accuracy && i < rows->count * k; i++)
        if (best[i] >= 0 && best[i] == rows->labels[rows->first + i / k]) {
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

static bool apply_gradient(struct model *model, enum parameter parameter,
                           const shardloss_adamw *adamw) {
    struct array *arrays = model->arrays[parameter];
    if (model->replicas > 1 && !sum_over_replicas(model, parameter))
        return false;
    shardloss_status status = shardloss_adamw_step(
        model->context, adamw, array_tensor(&arrays[VALUE]), array_tensor(&arrays[GRADIENT]),
        array_tensor(&arrays[FIRST_MOMENT]), array_tensor(&arrays[SECOND_MOMENT]));
    return job_agree(model->job, job_check(model->job, model->context, status));
}

static shardloss_adamw adamw_at(const struct train_settings *settings, int64_t step) {
    shardloss_adamw adamw = SHARDLOSS_ADAMW_INIT;
    adamw.step = step;
    adamw.learning_rate = train_learning_rate(settings, step);
    adamw.beta1 = settings->beta1;
    adamw.beta2 = settings->beta2;
    adamw.epsilon = settings->epsilon;
    adamw.weight_decay = settings->weight_decay;
    return adamw;
}

bool model_step(struct model *model, const struct rows *rows, int64_t step, double denominator,
                struct sums *sums) {
    DLTensor labels = batch_labels(rows);
    shardloss_problem problem = whole_problem(model, &labels);
    shardloss_linear layer = SHARDLOSS_LINEAR_INIT;
    if (model->settings->sample_rate < 1) {
        if (!job_agree(model->job, sampler_draw(&model->sampler, model->job, model->context,
                                                model->settings, step, model->count, &problem)))
            return false;
        layer.weight_rows = &model->sampler.weight_rows;
        for (int parameter = 0; parameter < PARAMETERS; parameter++)
            array_use_rows(&model->arrays[parameter][GRADIENT], model->sampler.sample.count);
    }

    shardloss_adamw adamw = adamw_at(model->settings, step);
    layer.weight_gradient = array_tensor(&model->arrays[WEIGHT][GRADIENT]);
    layer.bias_gradient = array_tensor(&model->arrays[BIAS][GRADIENT]);
    if (!layer.weight_gradient) {
        layer.update = &adamw;
        layer.first_moment = array_tensor(&model->arrays[WEIGHT][FIRST_MOMENT]);
        layer.second_moment = array_tensor(&model->arrays[WEIGHT][SECOND_MOMENT]);
    }
    bool ok = run_layer(model, rows, layer, problem, denominator > 0 ? 1 / denominator : 0, sums);
    adamw.rows = layer.weight_rows;
    for (int parameter = 0; ok && parameter < PARAMETERS; parameter++)
        ok = !array_tensor(&model->arrays[parameter][GRADIENT]) ||
             apply_gradient(model, parameter, &adamw);
    return ok;
}

void model_total(const struct model *model, struct sums *sums) {
    WITH_DEADLINE(model->job, "the sum of the replicas' losses",
                  MPI_Allreduce(MPI_IN_PLACE, sums, sizeof *sums / sizeof(double), MPI_DOUBLE,
                                MPI_SUM, model->same_shard));
}

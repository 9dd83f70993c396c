#include "train/sampler.h"

static bool make_list(struct block *block, DLDataType type, int64_t length,
                      struct failure *failure) {
    struct layout list = {.type = type, .shape = {1, {length}}, .strides = {1}};
    return block_prepare(block, &list, &list.shape, failure);
}

bool sampler_draw(struct sampler *sampler, struct job *job, shardloss_context *context,
                  const struct train_settings *settings, int64_t step, int64_t shard_classes,
                  shardloss_problem *problem) {
    struct failure *failure = &job->failure;
    bool weighted = problem->class_weights;
    if (!make_list(&sampler->room_for_rows, TYPE_I64, shard_classes, failure) ||
        !make_list(&sampler->labels, TYPE_I64, settings->batch, failure) ||
        !make_list(&sampler->room_for_weights, TYPE_F64, weighted ? settings->classes : 0, failure))
        return false;
    shardloss_sample *sample = &sampler->sample;
    *sample = (shardloss_sample)SHARDLOSS_SAMPLE_INIT;
    sample->rate = settings->sample_rate;
    sample->seed = settings->seed;
    sample->step = step;
    sample->shard_classes = shard_classes;
    sample->weight_rows = &sampler->room_for_rows.tensor;
    sample->labels = &sampler->labels.tensor;
    sample->class_weights = weighted ? &sampler->room_for_weights.tensor : NULL;
    if (!job_check(job, context, shardloss_sample_classes(context, problem, sample)))
        return false;

    sampler->weight_rows = host_tensor(sample->weight_rows->data, TYPE_I64, 1, &sample->count);
    sampler->class_weights =
        host_tensor(sampler->room_for_weights.tensor.data, TYPE_F64, 1, &sample->vocab_size);
    problem->labels = sample->labels;
    problem->class_weights = weighted ? &sampler->class_weights : NULL;
    problem->ignore_index = ((shardloss_problem)SHARDLOSS_PROBLEM_INIT).ignore_index;
    problem->start = sample->start;
    problem->vocab_size = sample->vocab_size;
    return true;
}

void sampler_free(struct sampler *sampler) {
    block_free(&sampler->room_for_rows);
    block_free(&sampler->labels);
    block_free(&sampler->room_for_weights);
}

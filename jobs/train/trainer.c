#include "train/trainer.h"

#include <inttypes.h>
#include <stdlib.h>

#include "cli/targets.h"
#include "train/signals.h"

/* Of the first `count` indices: every label, and this replica's features. */
static bool load_rows(struct trainer *t, const struct dataset *data, int64_t count) {
    struct failure *failure = &t->job->failure;
    struct rows *rows = &t->rows;
    rows->in_batch = count;
    shardloss_even_shard(count, t->model.replica, t->model.replicas, &rows->first, &rows->count);
    return job_agree(t->job,
                     dataset_gather(data, t->indices, count, rows->labels, NULL, failure) &&
                         dataset_gather(data, t->indices + rows->first, rows->count,
                                        rows->labels + rows->first, rows->features, failure));
}

static bool load_batch(struct trainer *t, int64_t step) {
    const struct train_settings *s = &t->settings;
    for (int64_t i = 0; i < s->batch; i++) {
        int64_t position = (step - 1) * s->batch + i, rows = t->training.rows;
        t->indices[i] = s->no_shuffle ? position % rows : shuffled_row(s->seed, rows, position);
    }
    return load_rows(t, &t->training, s->batch);
}

/* What the mean over the whole batch divides by. */
static double batch_weight(const struct trainer *t) {
    const double *class_weights = t->class_weights.tensor.data;
    double weight = 0;
    for (int64_t i = 0; i < t->settings.batch; i++)
        if (t->rows.labels[i] != t->settings.loss.ignore_index)
            weight += class_weights ? class_weights[t->rows.labels[i]] : 1;
    return weight;
}

/* The first row of the batch with a feature that is not finite, or -1. */
static int64_t find_bad_row(struct trainer *t) {
    for (int64_t i = 0, label; i < t->settings.batch; i++) {
        if (!dataset_gather(&t->training, &t->indices[i], 1, &label, t->rows.features,
                            &t->job->failure))
            break;
        for (int64_t j = 0; label != t->settings.loss.ignore_index && j < t->training.width; j++)
            if (!isfinite(t->rows.features[j]))
                return t->indices[i];
    }
    return -1;
}

/* Every rank has the same loss, and so the same outcome. */
static bool check_finite(struct trainer *t, double loss, const char *when, int64_t step) {
    if (isfinite(loss))
        return true;
    char cause[PATH_MAX] = "try a lower --lr";
    int64_t row = find_bad_row(t);
    if (row >= 0)
        snprintf(cause, sizeof cause, "row %" PRId64 " of %s holds a NaN or an infinity", row,
                 t->settings.features);
    return FAIL(&t->job->failure, "the loss is not finite %s step %" PRId64 ": %s%s", when, step,
                cause, t->settings.checkpoint ? "; any earlier checkpoint is kept" : "");
}

static bool take_step(struct trainer *t) {
    double started = seconds_now();
    int64_t step = t->position.step + 1;
    struct sums sums = {0};
    if (!load_batch(t, step) || !model_step(&t->model, &t->rows, step, batch_weight(t), &sums))
        return false;
    model_total(&t->model, &sums);
    double loss = mean_of(sums.loss, batch_weight(t));
    if (!check_finite(t, loss, "at", step))
        return false;
    t->position.step = step;
    t->position.loss = loss;
    t->report_failed = !job_agree(
        t->job, log_step(&t->log, step, loss, seconds_now() - started, &t->job->failure));
    return true;
}

/* An update can ruin the weights while the loss before it was fine. So they are tried once more,
 * on the same batch, before they replace good ones. */
static bool check_weights(struct trainer *t) {
    struct sums sums = {0};
    if (t->position.step == 0)
        return true;
    if (!load_batch(t, t->position.step) || !model_evaluate(&t->model, &t->rows, false, &sums))
        return false;
    model_total(&t->model, &sums);
    return check_finite(t, sums.loss, "after", t->position.step);
}

static bool save_checkpoint(struct trainer *t) {
    if (!check_weights(t) ||
        !checkpoint_save(&t->checkpoint, &t->model, &t->position, t->origin, false))
        return false;
    t->saved = t->position.step;
    log_line(&t->log, "step %" PRId64 "  saved %s", t->position.step, t->checkpoint.path);
    return true;
}

/* Collective. */
static bool must_stop(struct trainer *t) {
    t->stop_signal = signals_caught(t->job);
    return t->stop_signal || t->report_failed;
}

/* A signal cuts it short, with no result. */
static bool try_to_validate(struct trainer *t) {
    const struct dataset *data = &t->held_out;
    struct sums sums = {0};
    if (data->rows == 0 || t->validated == t->position.step)
        return true;
    for (int64_t row = 0; row < data->rows;) {
        if (must_stop(t))
            return true;
        int64_t count = 0;
        while (count < t->settings.batch && row < data->rows)
            t->indices[count++] = row++;
        if (!load_rows(t, data, count) || !model_evaluate(&t->model, &t->rows, true, &sums))
            return false;
    }
    model_total(&t->model, &sums);
    t->validated = t->position.step;
    t->validation =
        (struct validation){mean_of(sums.loss, sums.weight), mean_of(sums.top1, sums.count),
                            mean_of(sums.top5, sums.count)};
    return job_agree(t->job,
                     log_validation(&t->log, t->validated, &t->validation, &t->job->failure));
}

static void validate(struct trainer *t) {
    t->report_failed = !try_to_validate(t) || t->report_failed;
}

static bool is_due(const struct trainer *t, int64_t every) {
    return every > 0 && t->position.step > 0 && t->position.step % every == 0;
}

static bool run_steps(struct trainer *t) {
    const struct train_settings *s = &t->settings;
    /* The run before may have stopped between a step and the end of its validation. */
    if (is_due(t, s->validate_every) && !log_has_validation(&t->log, t->job, t->position.step))
        validate(t);
    while (t->position.step < s->steps && t->log.steps < s->stop_after && !must_stop(t)) {
        if (!take_step(t) ||
            (s->checkpoint && is_due(t, s->checkpoint_every) && !save_checkpoint(t)))
            return false;
        if (is_due(t, s->validate_every))
            validate(t);
    }
    return true;
}

static bool save_work(struct trainer *t) {
    const struct train_settings *s = &t->settings;
    if (s->checkpoint && t->saved != t->position.step && !save_checkpoint(t))
        return false;
    /* A run that is stopped as it starts has nothing to put in the place of an older file. */
    if (!s->save_weights || (t->stop_signal && t->position.step == 0))
        return true;
    return (s->checkpoint || check_weights(t)) && weights_save(s->save_weights, &t->model, false);
}

bool trainer_finished(const struct trainer *t) {
    return t->position.step >= t->settings.steps &&
           (t->held_out.rows == 0 || t->validated == t->position.step);
}

bool trainer_run(struct trainer *t) {
    size_t batch = t->settings.batch;
    t->validated = -1;
    t->saved = t->settings.resume ? t->position.step : -1;
    t->indices = calloc(batch, sizeof *t->indices);
    t->rows.labels = calloc(batch, sizeof *t->rows.labels);
    t->rows.features = calloc(batch / t->model.replicas + 1, t->training.width * sizeof(float));
    bool ok = (t->indices && t->rows.labels && t->rows.features) ||
              FAIL(&t->job->failure, "out of memory for a batch");
    ok = job_agree(t->job, ok) && ok && run_steps(t) && save_work(t);
    if (ok)
        validate(t);
    free(t->indices);
    free(t->rows.labels);
    free(t->rows.features);
    return ok && !t->report_failed;
}

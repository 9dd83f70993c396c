#include <inttypes.h>
#include <libgen.h>
#include <stdlib.h>

#include "cli/commands.h"
#include "cli/json.h"
#include "cli/targets.h"
#include "train/model_file.h"
#include "train/origin.h"
#include "train/signals.h"
#include "train/trainer.h"

enum {
    BUILT_IN_CLASSES = 100000,
    BUILT_IN_WIDTH = 64,
    BUILT_IN_ROWS = 1 << 20,
    BUILT_IN_HELD_OUT = 2048
};

/* The options name the checkpoint, and the checkpoint gives the other options their defaults. */
static bool read_settings(struct trainer *t, int argc, char **argv) {
    struct train_settings *s = &t->settings;
    if (!train_settings_parse(t->job, argc, argv, NULL, s))
        return false;
    if (s->checkpoint || s->save_weights)
        signals_catch();
    if (!s->checkpoint)
        return true;
    return checkpoint_open(&t->checkpoint, t->job, s->checkpoint, s->resume) &&
           (!s->resume || train_settings_parse(t->job, argc, argv, t->checkpoint.metadata, s));
}

static bool open_datasets(struct trainer *t, struct failure *failure) {
    struct train_settings *s = &t->settings;
    if (!s->features) {
        int64_t width = s->width ? s->width : BUILT_IN_WIDTH;
        s->classes = s->classes ? s->classes : BUILT_IN_CLASSES;
        t->training = dataset_synthetic(1, BUILT_IN_ROWS, width, s->classes);
        t->held_out = dataset_synthetic(2, BUILT_IN_HELD_OUT, width, s->classes);
        return true;
    }
    int64_t ignore_index = s->loss.ignore_index;
    if (!dataset_open(&t->training, s->features, s->labels, s->classes, ignore_index, failure))
        return false;
    s->classes = t->training.classes;
    return !s->validation_features ||
           (dataset_open(&t->held_out, s->validation_features, s->validation_labels, s->classes,
                         ignore_index, failure) &&
            (t->held_out.width == t->training.width ||
             REFUSE(failure,
                    "%s: its rows have %" PRId64 " features, and those of %s have %" PRId64,
                    s->validation_features, t->held_out.width, s->features, t->training.width)));
}

static bool read_class_weights(struct trainer *t, struct failure *failure) {
    struct tensor_file file = {0};
    bool ok = !t->settings.class_weights ||
              (tensor_open(&file, t->settings.class_weights, failure) &&
               class_weights_read(&t->class_weights, &file, t->settings.classes, failure));
    tensor_close(&file);
    return ok;
}

static bool find_position(struct trainer *t, struct failure *failure) {
    const struct train_settings *s = &t->settings;
    const struct checkpoint *old = &t->checkpoint;
    t->position = s->resume ? old->position : (struct position){0, NAN};
    return (!s->checkpoint ||
            origin_describe(t->origin, s, &t->training, &t->class_weights, failure)) &&
           (!s->resume ||
            origin_continue(t->origin, old->metadata, old->path, &t->training, failure));
}

static bool spare_inputs(const struct trainer *t, struct failure *failure) {
    const struct train_settings *s = &t->settings;
    const char *inputs[] = {s->features,          s->labels,         s->validation_features,
                            s->validation_labels, s->class_weights,  s->initial_weight,
                            s->initial_bias,      t->checkpoint.path};
    bool ok = true;
    for (size_t i = 0; i < sizeof inputs / sizeof *inputs; i++)
        ok = ok && tensor_spare(inputs[i], s->metrics, failure) &&
             tensor_spare(inputs[i], s->save_weights, failure);
    return ok;
}

/* The place that a path names, whether or not a file is there yet. Empty if there is none. */
static void resolve(const char *path, char *place) {
    char copy[PATH_MAX], folder[PATH_MAX];
    snprintf(copy, sizeof copy, "%s", path ? path : "");
    if (*copy && realpath(copy, place))
        return;
    const char *slash = strrchr(copy, '/'), *name = slash ? path + (slash - copy) + 1 : path;
    if (!*copy || !realpath(dirname(copy), folder) ||
        snprintf(place, PATH_MAX, "%s/%s", folder, name) >= PATH_MAX)
        *place = '\0';
}

static bool keep_outputs_apart(const struct trainer *t, struct failure *failure) {
    const char *names[] = {"the checkpoint", "--metrics", "--save-weights"};
    const char *paths[] = {t->checkpoint.path, t->settings.metrics, t->settings.save_weights};
    char places[sizeof paths / sizeof *paths][PATH_MAX];
    for (size_t i = 0; i < sizeof paths / sizeof *paths; i++) {
        resolve(paths[i], places[i]);
        for (size_t earlier = 0; *places[i] && earlier < i; earlier++)
            if (strcmp(places[i], places[earlier]) == 0)
                return REFUSE(failure, "%s: %s would replace %s", paths[i], names[i],
                              names[earlier]);
    }
    return true;
}

static bool prepare_model(struct trainer *t) {
    const struct train_settings *s = &t->settings;
    struct model *model = &t->model;
    /* A full disk or a wrong path should not wait for the end to show. */
    bool ok =
        model_create(model, t->job, s, t->training.width,
                     s->class_weights ? &t->class_weights.tensor : NULL) &&
        (!s->checkpoint || checkpoint_save(&t->checkpoint, model, &t->position, t->origin, true)) &&
        (!s->save_weights || weights_save(s->save_weights, model, true));
    if (s->resume)
        return ok && checkpoint_load(&t->checkpoint, model);
    if (s->initial_weight)
        ok = ok && model_initialise(model, WEIGHT, s->initial_weight);
    else if (s->normalize) /* a row of zeros has no direction */
        ok = ok && model_randomise(model);
    return ok && (!s->initial_bias || model_initialise(model, BIAS, s->initial_bias));
}

static void introduce(struct trainer *t) {
    const struct train_settings *s = &t->settings;
    log_line(&t->log,
             "Training on %s: %" PRId64 " rows, %" PRId64 " features, %" PRId64 " classes\n"
             "Ranks: %" PRId64 " over the classes x %d over the batch",
             s->features ? s->features : "the built-in synthetic problem", t->training.rows,
             t->training.width, s->classes, s->tensor_parallel, t->model.replicas);
    if (s->resume)
        log_line(&t->log, "Resuming after step %" PRId64, t->position.step);
}

static json_t *summarise(const struct trainer *t) {
    const struct train_settings *s = &t->settings;
    json_t *summary = json_object();
    json_put_number(summary, "loss", t->position.loss);
    if (t->validated == t->position.step)
        validation_put(summary, &t->validation);
    bool finished = trainer_finished(t);
    const char *stopped_by = finished ? NULL : t->stop_signal ? t->stop_signal : "--stop-after";
    json_object_update_new(
        summary, json_pack("{sI sb ss* sf sI si sI sb}", "steps", (json_int_t)t->position.step,
                           "finished", finished, "stopped_by", stopped_by, "rows_per_second",
                           log_rows_per_second(&t->log), "classes", (json_int_t)s->classes, "ranks",
                           t->job->ranks, "tensor_parallel", (json_int_t)s->tensor_parallel,
                           "built_in", !s->features));
    return summary;
}

bool train_command(struct job *job, int argc, char **argv) {
    struct trainer t = {.job = job, .origin = json_object()};
    struct failure *failure = &job->failure;
    bool ok = read_settings(&t, argc, argv) &&
              job_agree(job, open_datasets(&t, failure) && read_class_weights(&t, failure) &&
                                 find_position(&t, failure) && spare_inputs(&t, failure) &&
                                 keep_outputs_apart(&t, failure)) &&
              prepare_model(&t) &&
              job_agree_on_root(job, log_open(&t.log, job, &t.settings, t.position.step, failure));
    if (ok)
        introduce(&t);
    ok = ok && trainer_run(&t);
    log_close(&t.log);
    if (ok && job->rank == 0)
        json_print_summary(summarise(&t), t.settings.json);
    model_destroy(&t.model);
    block_free(&t.class_weights);
    dataset_close(&t.held_out);
    dataset_close(&t.training);
    checkpoint_close(&t.checkpoint);
    json_decref(t.origin);
    return ok;
}

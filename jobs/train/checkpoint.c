#include "train/checkpoint.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/options.h"
#include "cli/outputs.h"
#include "files/tiling.h"

static const char FORMAT_VERSION[] = "1";
static const char *const names[PARAMETERS][GRADIENT] = {
    {"weight", "weight.exp_avg", "weight.exp_avg_sq"},
    {"bias", "bias.exp_avg", "bias.exp_avg_sq"},
};

/* Any failure shows when the folder is opened. */
static void make_folders(const char *folder) {
    char path[PATH_MAX];
    for (int length = 1; length < PATH_MAX && folder[length - 1]; length++)
        if (folder[length] == '/' || folder[length] == '\0') {
            snprintf(path, sizeof path, "%.*s", length, folder);
            mkdir(path, 0777);
        }
}

/* A run on several hosts leaves its draft if all its ranks are killed at once. */
static void remove_drafts(const char *folder) {
    DIR *entries = opendir(folder);
    for (struct dirent *entry; entries && (entry = readdir(entries));)
        if (strncmp(entry->d_name, DRAFT_PREFIX, strlen(DRAFT_PREFIX)) == 0)
            unlinkat(dirfd(entries), entry->d_name, 0);
    if (entries)
        closedir(entries);
}

static bool take_folder(struct checkpoint *checkpoint, const char *folder, bool resume,
                        struct failure *failure) {
    if (resume && access(checkpoint->path, F_OK) != 0 && errno == ENOENT)
        return REFUSE(failure, "%s: there is no checkpoint to resume", checkpoint->path);
    make_folders(folder);
    int fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return file_error(folder, "use it as a folder", failure);
    checkpoint->lock = (struct file){.name = folder, .fd = fd};
    /* Some cluster file systems have no locks, which is another error. */
    if (flock(fd, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
        return REFUSE(failure, "%s: another run is using this folder", folder);
    if (!resume && access(checkpoint->path, F_OK) == 0)
        return REFUSE(failure, "%s exists: add --resume to continue it, or name another folder",
                      checkpoint->path);
    remove_drafts(folder);
    return true;
}

static const char *text_of(const json_t *metadata, const char *key) {
    const char *text = json_string_value(json_object_get(metadata, key));
    return text ? text : "";
}

static bool read_position(struct checkpoint *checkpoint, struct failure *failure) {
    if (!tensor_open_named(&checkpoint->old, checkpoint->path, names[WEIGHT][VALUE],
                           &checkpoint->metadata, failure))
        return false;
    const char *version = text_of(checkpoint->metadata, "format_version");
    if (strcmp(version, FORMAT_VERSION) != 0)
        return REFUSE(failure, "%s: its format_version is '%.20s', and this program reads %s",
                      checkpoint->path, version, FORMAT_VERSION);
    struct position *position = &checkpoint->position;
    position->data = strtoull(text_of(checkpoint->metadata, "data"), NULL, 16);
    position->loss = strtod(text_of(checkpoint->metadata, "loss"), NULL);
    return (parse_integer(text_of(checkpoint->metadata, "step"), &position->step) &&
            position->step >= 0) ||
           REFUSE(failure, "%s: its metadata has no valid step", checkpoint->path);
}

bool checkpoint_open(struct checkpoint *checkpoint, struct job *job, const char *folder,
                     bool resume) {
    struct failure *failure = &job->failure;
    if (snprintf(checkpoint->path, PATH_MAX, "%s/checkpoint.safetensors", folder) >= PATH_MAX)
        return REFUSE(failure, "--checkpoint: the path is too long");
    return job_agree_on_root(job,
                             job->rank != 0 || take_folder(checkpoint, folder, resume, failure)) &&
           job_agree(job, !resume || read_position(checkpoint, failure));
}

void checkpoint_close(struct checkpoint *checkpoint) {
    if (checkpoint->lock.name)
        close(checkpoint->lock.fd);
    tensor_close(&checkpoint->old);
    json_decref(checkpoint->metadata);
}

/* A piece at a time, so that a conversion needs little memory. */
static bool read_converted(const struct tensor_file *file, const struct box *shard, float *values,
                           struct failure *failure) {
    struct layout packed = {.type = TYPE_F32, .shape = shard->shape};
    layout_pack(&packed, false);
    struct tiling tiling = tiling_make(&packed, 1 << 20);
    struct block block = {0};
    bool ok = true;
    for (int64_t index = 0; ok && index < tiling.boxes; index++) {
        struct box box = tiling_box(&tiling, index);
        box.start[0] += shard->start[0];
        ok = block_read_as(&block, TYPE_F64, file, &box, failure);
        const double *read = block.tensor.data;
        for (int64_t i = 0, count = shape_elements(&box.shape); ok && i < count; i++)
            *values++ = (float)read[i];
    }
    block_free(&block);
    return ok;
}

static bool read_array(struct model *model, enum parameter parameter, enum role role,
                       const struct tensor_file *file) {
    struct failure *failure = &model->job->failure;
    const struct layout *layout = &file->layout;
    struct shape shape = model_shape(model, parameter);
    if (!shape_equal(&layout->shape, &shape) || !type_is_float(layout->type))
        return REFUSE(failure, "%s: it holds %s %s, but the model's %s is floats of shape %s",
                      file->file.name, type_name(layout->type), shape_format(&layout->shape).text,
                      names[parameter][role], shape_format(&shape).text);
    struct array *array = &model->arrays[parameter][role];
    struct box box = model_box(model, parameter);
    float *values = array_map(array, failure);
    bool as_is = type_equal(layout->type, TYPE_F32) && !layout_is_column_major(layout);
    bool ok = values && (as_is ? box_read(file, &box, values, failure)
                               : read_converted(file, &box, values, failure));
    array_unmap(array, values);
    return ok;
}

bool checkpoint_load(struct checkpoint *checkpoint, struct model *model) {
    bool ok = true;
    for (int parameter = 0; parameter < model->parameters; parameter++)
        for (int role = 0; ok && role < GRADIENT; role++)
            ok = tensor_read_header(&checkpoint->old, names[parameter][role], NULL,
                                    &model->job->failure) &&
                 read_array(model, parameter, role, &checkpoint->old);
    /* While it is open, its space stays taken after it is replaced. */
    tensor_close(&checkpoint->old);
    return job_agree(model->job, ok);
}

bool model_initialise(struct model *model, enum parameter parameter, const char *spec) {
    struct tensor_file file = {0};
    bool ok = tensor_open(&file, spec, &model->job->failure) &&
              read_array(model, parameter, VALUE, &file);
    tensor_close(&file);
    return job_agree(model->job, ok);
}

static bool all_finite(const float *values, int64_t count) {
    int finite = 1;
    for (int64_t i = 0; i < count; i++)
        finite &= fabsf(values[i]) < INFINITY;
    return finite;
}

static bool write_array(struct model *model, enum parameter parameter, enum role role,
                        const struct tensor_file *file) {
    struct failure *failure = &model->job->failure;
    struct array *array = &model->arrays[parameter][role];
    struct box box = model_box(model, parameter);
    float *values = array_map(array, failure);
    bool ok = values &&
              (all_finite(values, shape_elements(&box.shape)) ||
               FAIL(failure, "%s is not finite, so %s stays as it was", names[parameter][role],
                    file->file.name)) &&
              box_write(file, &box, values, failure);
    array_unmap(array, values);
    return ok;
}

static json_t *make_metadata(const struct model *model, const struct position *position) {
    json_t *metadata = json_pack("{ss}", "format", "pt");
    if (!position)
        return metadata;
    json_object_update_new(metadata,
                           json_pack("{ss so so so}", "format_version", FORMAT_VERSION, "step",
                                     json_sprintf("%" PRId64, position->step), "loss",
                                     json_sprintf("%.17g", position->loss), "data",
                                     json_sprintf("%016" PRIx64, position->data)));
    train_settings_record(model->settings, metadata);
    return metadata;
}

bool model_save(struct model *model, const char *path, const struct position *position,
                bool rehearsal) {
    struct job *job = model->job;
    struct outputs outputs = {.metadata = make_metadata(model, position), .durable = true};
    int parameters = model->parameters > BIAS ? PARAMETERS : 1, roles = position ? GRADIENT : 1;
    bool ok = true;
    for (int parameter = 0; parameter < parameters; parameter++) {
        struct shape shape = model_shape(model, parameter);
        for (int role = 0; ok && role < roles; role++)
            ok = outputs_add(&outputs, path, names[parameter][role], TYPE_F32, &shape, false,
                             &job->failure);
    }
    ok = job_agree(job, ok) && outputs_create(job, &outputs);
    if (ok && !rehearsal) {
        struct output *next = outputs.items;
        for (int parameter = 0; model->replica == 0 && parameter < parameters; parameter++)
            for (int role = 0; ok && role < roles; role++)
                ok = write_array(model, parameter, role, &next++->tensor);
        ok = job_agree(job, ok) && outputs_publish(job, &outputs);
    }
    outputs_close(&outputs);
    json_decref(outputs.metadata);
    return ok;
}

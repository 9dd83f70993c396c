#include "train/checkpoint.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include <zlib.h>

#include "cli/json.h"
#include "cli/options.h"
#include "train/model_file.h"

/* Version 1 has no checksums. */
enum { FIRST_VERSION = 1, FORMAT_VERSION = 2 };
static const char METADATA_CHECKSUM[] = "crc32";

static bool take_folder(struct checkpoint *checkpoint, const char *folder, bool resume,
                        struct failure *failure) {
    if (resume && access(checkpoint->path, F_OK) != 0 && errno == ENOENT)
        return REFUSE(failure, "%s: there is no checkpoint to resume", checkpoint->path);
    return folder_take(&checkpoint->folder, folder, failure) &&
           (resume || access(checkpoint->path, F_OK) != 0 ||
            REFUSE(failure, "%s exists: add --resume to continue it, or name another folder",
                   checkpoint->path));
}

/* Of all its other members. */
static json_t *metadata_checksum(json_t *metadata) {
    json_t *others = json_copy(metadata);
    json_object_del(others, METADATA_CHECKSUM);
    char *text = json_dumps(others, JSON_COMPACT | JSON_SORT_KEYS);
    json_t *checksum = text ? json_sprintf("%08lx", crc32_z(0, (Bytef *)text, strlen(text))) : NULL;
    free(text);
    json_decref(others);
    return checksum;
}

static bool has_checksums(const struct checkpoint *checkpoint) {
    return json_object_get(checkpoint->metadata, METADATA_CHECKSUM);
}

/* Releases `checksums`, which were computed from what was read. */
static bool verify(const struct checkpoint *checkpoint, json_t *checksums,
                   struct failure *failure) {
    bool ok = checksums || FAIL(failure, "out of memory");
    const char *key;
    json_t *found;
    json_object_foreach(checksums, key, found) {
        if (!json_equal(found, json_object_get(checkpoint->metadata, key)))
            ok = REFUSE(failure,
                        "%s is damaged: its checksum %s is '%.20s', but its contents give '%s'",
                        checkpoint->path, key, json_text_of(checkpoint->metadata, key),
                        json_string_value(found));
    }
    json_decref(checksums);
    return ok;
}

static bool read_metadata(struct checkpoint *checkpoint, struct failure *failure) {
    if (!tensor_open_named(&checkpoint->old, checkpoint->path, "weight", &checkpoint->metadata,
                           failure))
        return false;
    json_t *metadata = checkpoint->metadata;
    const char *version_text = json_text_of(metadata, "format_version");
    int64_t version;
    if (!parse_integer(version_text, &version) || version < FIRST_VERSION ||
        version > FORMAT_VERSION)
        return REFUSE(failure, "%s: its format_version is '%.20s', and this program reads %d to %d",
                      checkpoint->path, version_text, FIRST_VERSION, FORMAT_VERSION);
    if ((version > FIRST_VERSION || has_checksums(checkpoint)) &&
        !verify(checkpoint, json_pack("{so}", METADATA_CHECKSUM, metadata_checksum(metadata)),
                failure))
        return false;
    struct position *position = &checkpoint->position;
    position->loss = strtod(json_text_of(metadata, "loss"), NULL);
    return (parse_integer(json_text_of(metadata, "step"), &position->step) &&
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
           job_agree(job, !resume || read_metadata(checkpoint, failure));
}

void checkpoint_close(struct checkpoint *checkpoint) {
    folder_release(&checkpoint->folder);
    tensor_close(&checkpoint->old);
    json_decref(checkpoint->metadata);
}

bool checkpoint_load(struct checkpoint *checkpoint, struct model *model) {
    bool ok = model_read(model, &checkpoint->old);
    /* While it is open, its space stays taken after it is replaced. */
    tensor_close(&checkpoint->old);
    if (!ok || !has_checksums(checkpoint))
        return ok;
    json_t *checksums = json_object();
    ok = model_checksums(model, checksums) &&
         job_agree(model->job, verify(checkpoint, json_incref(checksums), &model->job->failure));
    json_decref(checksums);
    return ok;
}

/* PyTorch's loaders look for it. */
static json_t *plain_metadata(void) {
    return json_pack("{ss}", "format", "pt");
}

bool checkpoint_save(const struct checkpoint *checkpoint, struct model *model,
                     const struct position *position, json_t *origin, bool rehearsal) {
    json_t *metadata = plain_metadata();
    json_object_update_new(metadata, json_pack("{so so so}", "format_version",
                                               json_sprintf("%d", FORMAT_VERSION), "step",
                                               json_sprintf("%" PRId64, position->step), "loss",
                                               json_sprintf("%.17g", position->loss)));
    json_object_update(metadata, origin);
    train_settings_record(model->settings, metadata);
    bool ok = rehearsal || model_checksums(model, metadata);
    json_object_set_new(metadata, METADATA_CHECKSUM, metadata_checksum(metadata));
    ok = ok && model_write(model, WITH_MOMENTS, checkpoint->path, metadata, rehearsal);
    json_decref(metadata);
    return ok;
}

bool weights_save(const char *path, struct model *model, bool rehearsal) {
    json_t *metadata = plain_metadata();
    bool ok = model_write(model, VALUES_ALONE, path, metadata, rehearsal);
    json_decref(metadata);
    return ok;
}

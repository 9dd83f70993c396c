#include "cli/outputs.h"

#include <errno.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "files/npy.h"
#include "files/safetensors.h"

static bool check_format(const struct output *output, struct failure *failure) {
    if (!output->name && !ends_with(output->path, ".npy"))
        return REFUSE(failure, "%s: an output's name must end in .npy or .safetensors",
                      output->spec);
    if (!output->name && type_equal(output->tensor.layout.type, TYPE_BF16))
        return REFUSE(failure, "%s: .npy has no bf16 type; save it as .safetensors", output->spec);
    json_t *text = json_string(output->name);
    bool valid =
        !output->name || (text && *output->name && strcmp(output->name, "__metadata__") != 0);
    json_decref(text);
    return valid || REFUSE(failure, "%s: that is not a valid name for a tensor", output->spec);
}

struct tensor_file *outputs_add(struct outputs *outputs, const char *spec, const char *name,
                                DLDataType type, const struct shape *shape, bool column_major,
                                struct failure *failure) {
    struct output *output = &outputs->items[outputs->count++];
    *output = (struct output){.tensor.layout = {.type = type, .shape = *shape}, .spec = spec};
    output->name = tensor_split_spec(spec, output->path);
    if (!output->name && ends_with(spec, ".safetensors"))
        output->name = name;
    bool ok = check_format(output, failure) &&
              (layout_pack(&output->tensor.layout, column_major && !output->name) ||
               REFUSE(failure, "%s: the shape %s is too large", spec, shape_format(shape).text));
    return ok ? &output->tensor : NULL;
}

/* Makes the path absolute and free of links, so that a link to the output stays one. */
static bool resolve(struct output *output, struct failure *failure) {
    char resolved[PATH_MAX], copy[PATH_MAX];
    struct stat status;
    if (realpath(output->path, resolved)) {
        if (stat(resolved, &status) != 0 || !S_ISREG(status.st_mode))
            return REFUSE(failure, "%s: it exists, and is not a regular file", output->spec);
        memcpy(output->path, resolved, PATH_MAX);
        return true;
    }
    if (errno != ENOENT || !realpath(dirname(memcpy(copy, output->path, PATH_MAX)), resolved))
        return file_error(output->spec, "create", failure);
    const char *base = basename(memcpy(copy, output->path, PATH_MAX));
    return snprintf(output->path, PATH_MAX, "%s/%s", resolved, base) < PATH_MAX ||
           REFUSE(failure, "%s: the path is too long", output->spec);
}

static bool group_by_file(struct outputs *outputs, struct failure *failure) {
    for (struct output *a = outputs->items; a < outputs->items + outputs->count; a++) {
        if (!resolve(a, failure))
            return false;
        a->first = a;
        for (struct output *b = outputs->items; b < a; b++) {
            if (strcmp(a->path, b->path) != 0)
                continue;
            if (!a->name || !b->name || strcmp(a->name, b->name) == 0)
                return REFUSE(failure, "%s: two outputs have this name", a->spec);
            a->first = b->first;
        }
    }
    return true;
}

static bool create_file(struct outputs *outputs, struct output *first, struct failure *failure) {
    const char *names[MAX_DRAFTS];
    struct layout *layouts[MAX_DRAFTS];
    int count = 0;
    int64_t data_size = 0;
    for (struct output *output = first; output < outputs->items + outputs->count; output++)
        if (output->first == first) {
            names[count] = output->name;
            layouts[count++] = &output->tensor.layout;
            data_size += layout_bytes(&output->tensor.layout);
        }
    first->header = first->name ? safetensors_make_header(count, names, layouts, outputs->metadata,
                                                          &first->header_size)
                                : npy_make_header(&first->tensor.layout, &first->header_size);
    struct file *file = &first->tensor.file;
    *file = (struct file){.name = first->spec, .fd = -1, .size = first->header_size + data_size};
    return first->header ? draft_create(&first->draft, first->path, file, failure)
                         : FAIL(failure, "out of memory");
}

static bool create_files(struct outputs *outputs, struct failure *failure) {
    bool ok = group_by_file(outputs, failure);
    for (struct output *output = outputs->items; output < outputs->items + outputs->count; output++)
        ok = ok && (output->first != output || create_file(outputs, output, failure));
    return ok;
}

/* Collective. Rank 0 says where the tensor is, and each rank tries to open the file. */
static bool try_join(struct job *job, struct output *output) {
    struct {
        struct draft draft;
        struct layout layout;
    } place = {.layout = output->tensor.layout};
    if (job->rank == 0)
        place.draft = output->first->draft;
    WITH_DEADLINE(job, "the creation of an output",
                  MPI_Bcast(&place, sizeof place, MPI_BYTE, 0, MPI_COMM_WORLD));
    output->tensor.layout = place.layout;
    if (!tensor_is_open(&output->tensor)) {
        int fd = job->rank == 0 ? dup(place.draft.fd) : draft_join(&place.draft);
        output->tensor.file = (struct file){.name = fd < 0 ? NULL : output->spec, .fd = fd};
    }
    output->tensor.file.mappable = place.draft.reserved && !place.draft.named;
    output->tensor.file.shared = place.draft.named && job->ranks > 1;
    return tensor_is_open(&output->tensor);
}

static bool join(struct job *job, struct output *output) {
    int all_joined = try_join(job, output);
    WITH_DEADLINE(job, "the creation of an output",
                  MPI_Allreduce(MPI_IN_PLACE, &all_joined, 1, MPI_INT, MPI_MIN, MPI_COMM_WORLD));
    if (all_joined)
        return true;
    struct output *first = output->first;
    return job_agree_on_root(job, job->rank != 0 || draft_name(&first->draft, &first->tensor.file,
                                                               &job->failure)) &&
           job_agree(
               job, try_join(job, output) ||
                        file_error(output->spec, "open it where rank 0 created it", &job->failure));
}

/* A header shares a page with the data, so it waits until it is known who else writes the file. */
static bool write_headers(const struct outputs *outputs, struct failure *failure) {
    bool ok = true;
    for (const struct output *o = outputs->items; ok && o < outputs->items + outputs->count; o++)
        ok = !o->header || file_write(&o->tensor.file, o->header, o->header_size, 0, failure);
    return ok;
}

bool outputs_create(struct job *job, struct outputs *outputs) {
    bool ok = job_agree_on_root(job, job->rank != 0 || create_files(outputs, &job->failure));
    for (int i = 0; ok && i < outputs->count; i++)
        ok = join(job, &outputs->items[i]);
    return ok && job_agree_on_root(job, write_headers(outputs, &job->failure));
}

/* A network file system sends a rank's writes, and reports their errors, at a close. */
static bool flush(const struct file *file, bool durable, struct failure *failure) {
    return (durable ? fsync(file->fd) : close(dup(file->fd))) == 0 ||
           file_error(file->name, "write", failure);
}

bool outputs_publish(struct job *job, struct outputs *outputs) {
    struct output *end = outputs->items + outputs->count;
    bool ok = true;
    for (struct output *output = outputs->items; ok && output < end; output++)
        ok = flush(&output->tensor.file, outputs->durable, &job->failure);
    if (!job_agree(job, ok))
        return false;
    for (struct output *output = outputs->items; ok && output < end; output++)
        if (output->first == output)
            ok = draft_publish(&output->draft, output->path, &output->tensor.file, outputs->durable,
                               &job->failure);
    return job_agree_on_root(job, ok);
}

void outputs_close(struct outputs *outputs) {
    for (int i = 0; i < outputs->count; i++) {
        tensor_close(&outputs->items[i].tensor);
        free(outputs->items[i].header);
    }
    outputs->count = 0;
    drafts_discard();
}

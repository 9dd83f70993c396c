#include "train/model_file.h"

#include <math.h>

#include <zlib.h>

#include "cli/outputs.h"

static const char *const names[PARAMETERS][WITH_MOMENTS] = {
    {"weight", "weight.exp_avg", "weight.exp_avg_sq"},
    {"bias", "bias.exp_avg", "bias.exp_avg_sq"},
};

static struct box box_in_file(const struct model *model, const struct piece *piece) {
    struct box box = piece->box;
    box.start[0] += model->start;
    return box;
}

static bool read_piece(const struct model *model, const struct tensor_file *file,
                       struct piece *piece) {
    struct failure *failure = &model->job->failure;
    struct box box = box_in_file(model, piece);
    if (type_equal(file->layout.type, TYPE_F32) && !layout_is_column_major(&file->layout))
        return box_read(file, &box, piece->values, failure);
    struct block wide = {0};
    bool ok = block_read_as(&wide, TYPE_F64, file, &box, failure);
    for (int64_t i = 0; ok && i < piece->count; i++)
        piece->values[i] = (float)((double *)wide.tensor.data)[i];
    block_free(&wide);
    return ok;
}

static bool read_array(struct model *model, enum parameter parameter, enum role role,
                       const struct tensor_file *file) {
    const struct layout *layout = &file->layout;
    struct shape shape = model_shape(model, parameter);
    if (!shape_equal(&layout->shape, &shape) || !type_is_float(layout->type))
        return REFUSE(&model->job->failure,
                      "%s: it holds %s %s, but the model's %s is floats of shape %s",
                      file->file.name, type_name(layout->type), shape_format(&layout->shape).text,
                      names[parameter][role], shape_format(&shape).text);
    struct array *array = &model->arrays[parameter][role];
    bool ok = true;
    for (struct piece piece = {0}; ok && array_next_piece(array, &piece);)
        ok = read_piece(model, file, &piece) && array_store(array, &piece);
    return ok;
}

bool model_initialise(struct model *model, enum parameter parameter, const char *spec) {
    struct tensor_file file = {0};
    bool ok = tensor_open(&file, spec, &model->job->failure) &&
              read_array(model, parameter, VALUE, &file);
    tensor_close(&file);
    return job_agree(model->job, ok);
}

bool model_read(struct model *model, struct tensor_file *file) {
    bool ok = true;
    for (int parameter = 0; parameter < model->parameters; parameter++)
        for (int role = 0; ok && role < WITH_MOMENTS; role++)
            ok = tensor_read_header(file, names[parameter][role], NULL, &model->job->failure) &&
                 read_array(model, parameter, role, file);
    return job_agree(model->job, ok);
}

static void swap_with_file_order(struct piece *piece) {
    if (HOST_IS_BIG_ENDIAN)
        swap_bytes(piece->values, piece->count, sizeof(float));
}

/* A CRC is linear: that of the whole tensor is the exclusive or of those of its shards, each
 * carried past the bytes that follow it. This gives one shard's term. */
static bool checksum_term(struct model *model, struct array *array, uint32_t *term) {
    uLong crc = 0;
    for (struct piece piece = {0}; array_next_piece(array, &piece);) {
        if (!array_fetch(array, &piece))
            return false;
        swap_with_file_order(&piece);
        crc = crc32_z(crc, (const Bytef *)piece.values, piece.count * sizeof(float));
        swap_with_file_order(&piece);
    }
    struct shape rest = array->shape;
    rest.length[0] = model->settings->classes - model->start - model->count;
    *term = crc32_combine(crc, 0, shape_elements(&rest) * (z_off_t)sizeof(float));
    return true;
}

bool model_checksums(struct model *model, json_t *checksums) {
    for (int parameter = 0; parameter < model->parameters; parameter++)
        for (int role = 0; role < WITH_MOMENTS; role++) {
            uint32_t crc = 0;
            if (!job_agree(model->job, checksum_term(model, &model->arrays[parameter][role], &crc)))
                return false;
            WITH_DEADLINE(
                model->job, "the sum of the shards' checksums",
                MPI_Allreduce(MPI_IN_PLACE, &crc, 1, MPI_UINT32_T, MPI_BXOR, model->same_replica));
            char key[32];
            snprintf(key, sizeof key, "crc32.%s", names[parameter][role]);
            json_object_set_new(checksums, key, json_sprintf("%08x", crc));
        }
    return true;
}

static bool all_finite(const struct piece *piece) {
    int finite = 1;
    for (int64_t i = 0; i < piece->count; i++)
        finite &= fabsf(piece->values[i]) < INFINITY;
    return finite;
}

static bool write_array(struct model *model, enum parameter parameter, enum role role,
                        const struct tensor_file *file) {
    struct failure *failure = &model->job->failure;
    struct array *array = &model->arrays[parameter][role];
    bool ok = true;
    for (struct piece piece = {0}; ok && array_next_piece(array, &piece);) {
        struct box box = box_in_file(model, &piece);
        ok = array_fetch(array, &piece) &&
             (all_finite(&piece) || FAIL(failure, "%s is not finite, so %s stays as it was",
                                         names[parameter][role], file->file.name)) &&
             box_write(file, &box, piece.values, failure);
    }
    return ok;
}

bool model_write(struct model *model, enum contents contents, const char *path, json_t *metadata,
                 bool rehearsal) {
    struct job *job = model->job;
    struct outputs outputs = {.metadata = metadata, .durable = true};
    int parameters = model->parameters > BIAS ? PARAMETERS : 1,
        roles = contents == WITH_MOMENTS ? WITH_MOMENTS : VALUES_ALONE;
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
    return ok;
}

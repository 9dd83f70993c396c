#include "cli/batch.h"

#include <inttypes.h>
#include <sys/mman.h>
#include <unistd.h>

#include "cli/random.h"
#include "cli/targets.h"

enum {
    BUILT_IN_ROWS = 256,
    BUILT_IN_CLASSES = 32000,
    /* A block of this size stays in the cache between the read, the scan and the write. */
    USUAL_BLOCK = 8 << 20,
    /* Where the classes are strided, a block's rows are a short run in each class. Blocks grow,
     * as far as the limit, to make runs that are worth a system call and a seek. */
    GOOD_RUN = 16 << 10,
    LARGEST_BLOCK = 256 << 20,
    CHECKED_AT_ONCE = 1 << 16 /* labels */
};

static bool has(const struct batch *batch, enum input input) {
    return tensor_is_open(&batch->files[input]);
}

static bool create_in_memory(struct tensor_file *tensor, DLDataType type, struct shape shape,
                             struct failure *failure) {
    const char *name = "the built-in batch";
    int fd = memfd_create(name, MFD_CLOEXEC);
    if (fd < 0)
        return file_error(name, "create", failure);
    *tensor = (struct tensor_file){{.name = name, .fd = fd}, {.type = type, .shape = shape}};
    return layout_pack(&tensor->layout, false);
}

/* Files in memory, in which each rank fills its own part, let it take the path of any other. */
static bool make_built_in(struct batch *batch, const struct job *job, struct failure *failure) {
    struct tensor_file *logits = &batch->files[LOGITS], *labels = &batch->files[LABELS];
    int64_t start, count, vocab = batch->problem.vocab_size;
    shardloss_even_shard(BUILT_IN_CLASSES, job->rank, job->ranks, &start, &count);
    bool ok = create_in_memory(logits, TYPE_F32,
                               (struct shape){2, {BUILT_IN_ROWS, BUILT_IN_CLASSES}}, failure) &&
              create_in_memory(labels, TYPE_I64, (struct shape){1, {BUILT_IN_ROWS}}, failure);
    for (int64_t row = 0; ok && row < BUILT_IN_ROWS; row++) {
        float values[BUILT_IN_CLASSES];
        random_logits(0, row, BUILT_IN_CLASSES, start, count, TYPE_F32, values);
        int64_t label = random_label(0, row, BUILT_IN_CLASSES) % (vocab ? vocab : INT64_MAX);
        ok = box_write(logits, &(struct box){{2, {1, count}}, {row, start}}, values, failure) &&
             box_write(labels, &(struct box){{1, {1}}, {row}}, &label, failure);
    }
    return ok && (ftruncate(logits->file.fd, layout_bytes(&logits->layout)) == 0 ||
                  file_error(logits->file.name, "create", failure));
}

static bool open_files(struct batch *batch, const struct job *job, struct failure *failure) {
    bool ok = batch->specs[LOGITS] || make_built_in(batch, job, failure);
    for (int i = 0; ok && i < INPUTS; i++)
        ok = !batch->specs[i] || tensor_open(&batch->files[i], batch->specs[i], failure);
    return ok;
}

static bool check_like_logits(const struct batch *batch, struct failure *failure) {
    const struct tensor_file *logits = &batch->files[LOGITS];
    for (const struct tensor_file *file = logits; file <= &batch->files[TEACHER]; file++) {
        if (!tensor_is_open(file))
            continue;
        if (!type_is_float(file->layout.type))
            return REFUSE(failure, "%s: %s must be f32, bf16, f16 or f64, not %s", file->file.name,
                          file == &batch->files[SOFT_TARGETS] ? "soft targets" : "logits",
                          type_name(file->layout.type));
        if (!shape_equal(&file->layout.shape, &logits->layout.shape))
            return REFUSE(failure, "%s: its shape %s differs from that of %s, %s", file->file.name,
                          shape_format(&file->layout.shape).text, logits->file.name,
                          shape_format(&logits->layout.shape).text);
    }
    return true;
}

static bool split_classes(struct batch *batch, const struct job *job, struct failure *failure) {
    const char *name = batch->files[LOGITS].file.name;
    const struct layout *logits = &batch->files[LOGITS].layout;
    shardloss_problem *problem = &batch->problem;
    int ndim = logits->shape.ndim;
    if (problem->axis < -ndim || problem->axis >= ndim)
        return REFUSE(failure, "%s: its shape %s has no axis %d", name,
                      shape_format(&logits->shape).text, problem->axis);
    problem->axis = (problem->axis + ndim) % ndim;
    int64_t columns = logits->shape.length[problem->axis];
    if (columns == 0)
        return REFUSE(failure, "%s: its shape %s has no classes", name,
                      shape_format(&logits->shape).text);
    if (problem->vocab_size > columns)
        return REFUSE(failure, "%s: it has %" PRId64 " columns, fewer than --vocab-size %" PRId64,
                      name, columns, problem->vocab_size);
    if (problem->vocab_size == 0)
        problem->vocab_size = columns;
    shardloss_even_shard(columns, job->rank, job->ranks, &problem->start, &batch->shard);

    for (int axis = 0; axis < ndim; axis++)
        if (axis != problem->axis) {
            batch->rows.strides[batch->rows.shape.ndim] = logits->strides[axis];
            batch->rows.shape.length[batch->rows.shape.ndim++] = logits->shape.length[axis];
        }
    return true;
}

static bool fit_per_row_files(struct batch *batch, struct failure *failure) {
    struct tensor_file *labels = &batch->files[LABELS], *weights = &batch->files[LABEL_WEIGHTS];
    const struct shape *rows = &batch->rows.shape;
    const char *owner = batch->files[LOGITS].file.name;
    if (has(batch, ROW_WEIGHTS) &&
        !fit_to_rows(&batch->files[ROW_WEIGHTS], rows, false, owner, failure))
        return false;
    if (!has(batch, LABELS))
        return true;
    if (has(batch, LABEL_WEIGHTS) && !shape_equal(&weights->layout.shape, &labels->layout.shape))
        return REFUSE(failure, "%s: its shape %s differs from that of %s, %s", weights->file.name,
                      shape_format(&weights->layout.shape).text, labels->file.name,
                      shape_format(&labels->layout.shape).text);

    /* Several labels a row must be asked for, or one-hot labels would pass for them. */
    struct layout one = labels->layout, several = labels->layout;
    bool keep_last = !layout_as_rows(&one, rows, false) && several.shape.ndim > 0 &&
                     layout_as_rows(&several, rows, true) && several.shape.length[rows->ndim] > 0;
    if (keep_last && !batch->multi_label && !has(batch, LABEL_WEIGHTS))
        return REFUSE(failure,
                      "%s: its shape %s does not match the rows of %s, which are %s; for several "
                      "labels a row, add --multi-label",
                      labels->file.name, shape_format(&labels->layout.shape).text, owner,
                      shape_format(rows).text);
    batch->labels_a_row = keep_last ? several.shape.length[rows->ndim] : 1;
    return labels_check_type(labels, failure) &&
           fit_to_rows(labels, rows, keep_last, owner, failure) &&
           (!has(batch, LABEL_WEIGHTS) || fit_to_rows(weights, rows, keep_last, owner, failure));
}

static bool read_per_row(struct batch *batch, const struct box *rows, struct failure *failure) {
    bool ok = true;
    for (int i = LABELS; ok && i <= ROW_WEIGHTS; i++) {
        struct box box =
            box_with_axis(rows, rows->shape.ndim, 0, i == ROW_WEIGHTS ? 1 : batch->labels_a_row);
        ok = !has(batch, i) || block_read_as(&batch->blocks[i], i == LABELS ? TYPE_I64 : TYPE_F64,
                                             &batch->files[i], &box, failure);
    }
    return ok;
}

bool batch_has_plain_labels(const struct batch *batch) {
    return batch->labels_a_row == 1 && !has(batch, LABEL_WEIGHTS) && !has(batch, SOFT_TARGETS) &&
           !has(batch, TEACHER);
}

bool batch_row_ignored(const struct batch *batch, int64_t row) {
    const int64_t *labels = batch->blocks[LABELS].tensor.data;
    for (int64_t k = 0; k < batch->labels_a_row; k++)
        if (labels[row * batch->labels_a_row + k] != batch->problem.ignore_index)
            return false;
    return has(batch, LABELS);
}

double batch_row_weight(const struct batch *batch, int64_t row) {
    return has(batch, ROW_WEIGHTS) ? ((double *)batch->blocks[ROW_WEIGHTS].tensor.data)[row] : 1;
}

static double weight_in_mean(const struct batch *batch, int64_t row) {
    if (batch_row_ignored(batch, row))
        return 0;
    const double *class_weights = batch->blocks[CLASS_WEIGHTS].tensor.data;
    const int64_t *labels = batch->blocks[LABELS].tensor.data;
    bool by_class = class_weights && batch_has_plain_labels(batch);
    return batch_row_weight(batch, row) * (by_class ? class_weights[labels[row]] : 1);
}

/* The library sees a block at a time. So it can neither refuse a bad label before the work starts,
 * nor know what the first block's gradient is divided by. */
static bool check_and_weigh_rows(struct batch *batch, struct failure *failure) {
    struct layout row_major = batch->rows;
    layout_pack(&row_major, false);
    struct tiling tiling = tiling_make(&row_major, CHECKED_AT_ONCE / (batch->labels_a_row + 1));
    for (int64_t index = 0, first_row = 0; index < tiling.boxes; index++) {
        struct box rows = tiling_box(&tiling, index);
        if (!read_per_row(batch, &rows, failure) ||
            (has(batch, LABELS) &&
             !labels_check(&batch->blocks[LABELS], &batch->files[LABELS], first_row,
                           batch->problem.vocab_size, batch->problem.ignore_index, failure)))
            return false;
        int64_t count = shape_elements(&rows.shape);
        for (int64_t row = 0; row < count; row++)
            batch->weight += weight_in_mean(batch, row);
        first_row += count;
    }
    return true;
}

bool batch_open(struct batch *batch, const struct job *job, struct failure *failure) {
    return open_files(batch, job, failure) && check_like_logits(batch, failure) &&
           split_classes(batch, job, failure) && fit_per_row_files(batch, failure) &&
           (!has(batch, CLASS_WEIGHTS) ||
            class_weights_read(&batch->blocks[CLASS_WEIGHTS], &batch->files[CLASS_WEIGHTS],
                               batch->problem.vocab_size, failure)) &&
           check_and_weigh_rows(batch, failure);
}

void batch_close(struct batch *batch) {
    for (int i = 0; i < INPUTS; i++) {
        tensor_close(&batch->files[i]);
        block_free(&batch->blocks[i]);
    }
}

static int64_t least(int64_t a, int64_t b) {
    return a < b ? a : b;
}

struct tiling batch_tiling(const struct batch *batch, int ranks, int64_t extra) {
    int axis = batch->problem.axis;
    int64_t shard = batch->files[LOGITS].layout.shape.length[axis] / ranks + 1;
    int64_t row_bytes = extra + 16 * (batch->labels_a_row + 1), run_rows = 0;
    for (int i = LOGITS; i <= TEACHER; i++) {
        if (!has(batch, i))
            continue;
        const struct layout *layout = &batch->files[i].layout;
        int64_t size = (int64_t)type_size(layout->type);
        int64_t wanted = least(layout->strides[axis], GOOD_RUN / size);
        run_rows = wanted > run_rows ? wanted : run_rows;
        row_bytes += shard * size;
    }
    int64_t usual = USUAL_BLOCK / row_bytes;
    return tiling_make(&batch->rows,
                       least(usual > run_rows ? usual : run_rows, LARGEST_BLOCK / row_bytes));
}

struct box batch_shard_box(const struct batch *batch, const struct box *rows) {
    return box_with_axis(rows, batch->problem.axis, batch->problem.start, batch->shard);
}

bool batch_read(struct batch *batch, const struct box *rows, struct failure *failure) {
    shardloss_problem *problem = &batch->problem;
    const DLTensor **tensors[INPUTS] = {
        &problem->logits,        &problem->soft_targets, &problem->teacher,      &problem->labels,
        &problem->label_weights, &problem->row_weights,  &problem->class_weights};
    for (int i = 0; i < INPUTS; i++)
        *tensors[i] = has(batch, i) ? &batch->blocks[i].tensor : NULL;

    struct box box = batch_shard_box(batch, rows);
    bool ok = read_per_row(batch, rows, failure);
    for (int i = LOGITS; ok && i <= TEACHER; i++)
        ok = !has(batch, i) || block_read(&batch->blocks[i], &batch->files[i], &box, failure);
    return ok;
}

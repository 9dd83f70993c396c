#include "src/loss/plan.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "kernels/embedded.h"
#include "src/loss/check.h"
#include "src/loss/options.h"
#include "src/loss/reach.h"
#include "src/loss/shard.h"

enum {
    /* These bound the memory for a blocking call's messages. */
    MOST_TILE_ROWS = 16384,
    TILE_CANDIDATES = 1 << 17, /* of all ranks together */
    /* A separate output above this would only push the logits out of the cache. */
    STREAM_BYTES = 8 << 20,
    /* Rows are cut into parts to give the device work, or to keep long sums accurate. */
    MOST_PARTS = 256,
    MOST_PART_RECORDS = 1 << 16,
    ALWAYS_A_PART = 1 << 17
};

static const char *const row_sources[] = {
    SL_TERM_SOURCES(scalar_h), rows_h, list_h, batch_h, prepare_cl, finish_cl, NULL};
static const sl_program prepare_program = {"prepare", row_sources, sizeof(prepare_job),
                                           SL_PREPARE_BUFFERS};
static const sl_program finish_program = {"finish", row_sources, sizeof(finish_job),
                                          SL_FINISH_BUFFERS};

/* A queued call with other ranks sends one message, so the whole batch is its tile. */
static bool sends_whole_batch(const sl_call *call) {
    return sl_is_queued(call) && !call->request.by_tiles &&
           (call->request.is_step || call->measures || sl_ranks(call) > 1);
}

static void limit_tiles(sl_call *call) {
    int64_t most = call->rows;
    if (sl_ranks(call) > 1 && !sl_is_queued(call) && call->scans)
        most = sl_min(MOST_TILE_ROWS, sl_message_rows(&call->context->group, call->wide));
    if (call->k && !sends_whole_batch(call))
        most = sl_min(most, TILE_CANDIDATES / call->k / sl_ranks(call));
    call->tile_rows = sl_max(1, sl_min(call->tile_rows, most));
}

/* A view that is held a tile at a time has its classes last, and its rows in order. */
static int64_t stride_of(const sl_call *call, int view, int axis, int64_t rows_within) {
    int64_t held = call->tile_strides[view];
    if (!call->request.by_tiles && !sl_is_mirrored(call, view))
        return call->views[view].strides[axis];
    return axis == call->axis ? 1 : held * rows_within;
}

/* Lists the row axes from the innermost, joining those that every view steps through evenly. */
static bool lay_out_views(sl_call *call) {
    job *j = &call->walk.job;
    const sl_tensor *logits = &call->views[VIEW_LOGITS];
    int64_t rows_within = 1;
    for (int view = 0; view < VIEWS; view++) {
        if (sl_is_mirrored(call, view))
            call->tile_strides[view] = call->width;
        j->views[view].class_stride = stride_of(call, view, call->axis, 0);
    }
    j->row_shape[0] = 1;
    for (int axis = logits->axes - 1; axis >= 0 && call->rows > 0; axis--) {
        int64_t length = logits->shape[axis], inner = j->row_axes - 1, strides[VIEWS];
        if (axis == call->axis || length == 1)
            continue;
        bool joins = inner >= 0;
        for (int view = 0; view < VIEWS; view++) {
            strides[view] = stride_of(call, view, axis, rows_within);
            joins =
                joins && strides[view] == j->views[view].row_strides[inner] * j->row_shape[inner];
        }
        rows_within *= length;
        if (joins) {
            j->row_shape[inner] *= length;
            continue;
        }
        if (j->row_axes == MOST_ROW_AXES)
            return sl_invalid(
                call->error,
                "the rows have more than %d axes that are not contiguous with each other",
                MOST_ROW_AXES);
        for (int view = 0; view < VIEWS; view++)
            j->views[view].row_strides[j->row_axes] = strides[view];
        j->row_shape[j->row_axes++] = length;
    }
    return true;
}

static job_int bits_of(double value, bool wide) {
    union {
        job_int bits;
        double wide;
        float narrow;
    } number = {0};
    if (wide)
        number.wide = value;
    else
        number.narrow = (float)value;
    return number.bits;
}

job_int sl_bits_of_wide(const sl_call *call, double value) {
    return bits_of(value, call->context->device.has_f64);
}

static bool may_fuse(const sl_call *call) {
    return sl_ranks(call) == 1 && call->scans && call->request.emits && !call->k;
}

static bool plan_walk(sl_call *call) {
    const sl_device *device = &call->context->device;
    const sl_tensor *output = &call->views[VIEW_OUTPUT];
    int64_t width = call->request.by_tiles ? call->count : call->width;
    int64_t rows = call->request.by_tiles ? call->tile_rows : call->rows;
    int64_t parts = sl_min(sl_min(MOST_PARTS, MOST_PART_RECORDS / sl_max(1, rows)), width / 16);
    call->walker = device->gpu_shape ? &sl_gpu_walker : &sl_cpu_walker;
    call->walk =
        (sl_walk){.device = device,
                  .job = {.rows = rows, .start = call->start, .count = call->count, .width = width},
                  .features = call->features,
                  .may_fuse = may_fuse(call) || call->measures,
                  .element_bytes = (int)call->views[VIEW_LOGITS].element_bytes,
                  .most_parts = sl_max(sl_max(1, parts), sl_divide_up(width, ALWAYS_A_PART))};
    job *j = &call->walk.job;
    bool in_place = sl_same_view(output, &call->views[VIEW_LOGITS]) ||
                    sl_same_view(output, &call->views[VIEW_OTHER]);
    j->stream = output->elements * output->element_bytes <= STREAM_BYTES ? STREAM_NOTHING
                : in_place                                               ? STREAM_ZEROS
                                                                         : STREAM_ALL;
    j->k = call->k;
    sl_constants constants = sl_constants_of(call);
    for (int i = 0; i < CONSTANTS; i++)
        j->constants[i] = bits_of(constants.values[i], call->wide);
    if (!lay_out_views(call))
        return false;
    call->walker->fit(&call->walk);
    return true;
}

static int64_t add_if(sl_call *call, bool is_needed, int64_t bytes) {
    return is_needed ? sl_workspace_add(call, bytes) : ABSENT;
}

/* When a call is measured, its upstream gradients are not known, so it has room for all. */
static void lay_out_tables(sl_call *call) {
    const shardloss_problem *problem = &call->problem;
    job_tables *tables = &call->workspace.tables;
    bool emits_loss = (call->request.emits || call->measures) && sl_has(call, FEATURE_LOSS);
    bool is_unit_mass = sl_has(call, FEATURE_ONE_LABEL) && !problem->class_weights &&
                        !sl_has(call, FEATURE_DENSE | FEATURE_TEACHER);
    bool needed[TABLES] = {
        [TABLE_ACTIVE] = problem->labels,
        [TABLE_WEIGHT] = emits_loss && problem->row_weights,
        [TABLE_LABEL_MASS] = emits_loss && sl_has(call, FEATURE_LABELS) && !is_unit_mass,
        [TABLE_Z_WEIGHT] = emits_loss && problem->z_loss > 0,
        [TABLE_COLDNESS] = problem->row_temperatures,
    };
    for (int table = 0; table < TABLES; table++) {
        if (table >= TABLE_OF_LOSS)
            needed[table] =
                call->measures || call->small[LIST_OF_ROW_LOSS + table - TABLE_OF_LOSS].name;
        tables->rows[table] = add_if(call, needed[table], call->rows * sl_real_size(call));
    }
    bool many = sl_has(call, FEATURE_MANY_LABELS);
    tables->entries = many ? call->labels_a_row * 3 / 2 + 1 : sl_has(call, FEATURE_ONE_LABEL);
    int64_t entries = call->rows * tables->entries;
    tables->classes = sl_workspace_add(call, entries * (int64_t)sizeof(int64_t));
    tables->masses = sl_workspace_add(call, many ? entries * sl_real_size(call) : 0);
    tables->held = sl_workspace_add(call, entries * sl_real_size(call));
    tables->class_weights =
        add_if(call, sl_has(call, FEATURE_CLASS_WEIGHTS), call->count * sl_real_size(call));
}

static int64_t lines_bytes(const sl_call *call, int64_t rows) {
    return rows * sl_real_size(call) * sl_record_lines(call->features);
}

/* Of this rank's message in the workspace. A blocking call's has only candidates. */
static int64_t own_message_bytes(const sl_call *call) {
    bool sends = sl_is_queued(call) && (sl_ranks(call) > 1 || call->request.is_step);
    return call->k || sends || call->measures ? sl_message_bytes(call, call->tile_rows) : 0;
}

static int64_t copy_bytes(const sl_call *call, int which) {
    if (which == SL_SAVED)
        return SUMMARY_BYTES +
               (call->measures ? sl_saved_bytes(call) : lines_bytes(call, call->rows));
    if (which >= LISTS)
        return own_message_bytes(call) * (which == SL_MESSAGES ? sl_ranks(call) : 1);
    if (call->measures && which >= LIST_OF_ROW_LOSS && which < LIST_ROW_LOSS)
        return sl_max(1, call->rows) * (int64_t)sizeof(double);
    return call->small[which].elements * call->small[which].element_bytes;
}

static void lay_out_workspace(sl_call *call) {
    sl_workspace *w = &call->workspace;
    int64_t parts = call->measures ? call->walk.most_parts : call->walk.job.parts;
    int64_t part_bytes = call->tile_rows * sl_real_size(call) * MOST_LINES;
    w->verdict = sl_workspace_add(call, SUMMARY_BYTES);
    w->tallies = sl_workspace_add(call, blocks_of(call->rows) * TALLY_BYTES);
    w->order =
        add_if(call, call->request.by_tiles && call->waits, call->rows * (int64_t)sizeof(int64_t));
    w->parts = add_if(call, parts > 1, parts * part_bytes);
    w->scratch = sl_workspace_add(call, call->walk.scratch_bytes);
    lay_out_tables(call);
    for (int i = 0; i < SL_SMALL_TENSORS; i++)
        w->copies[i] = add_if(call, call->measures || sl_needs_copy(call, i), copy_bytes(call, i));
}

static bool reserve_workspace(sl_call *call) {
    sl_device *device = &call->context->device;
    const sl_tensor *given = &call->given_workspace;
    if (given->name && sl_in_reach(device, given)) {
        call->workspace.base = sl_tensor_place(given);
        return given->high >= call->workspace.bytes ||
               sl_invalid(call->error, "workspace: %" PRId64 " bytes, but %" PRId64 " are needed",
                          given->high, call->workspace.bytes);
    }
    /* The gpu shape's products, beside it, need a real buffer. */
    bool on_host = device->shares_host_memory && !device->gpu_shape;
    sl_buffer *own = &call->memory->workspace;
    if (!sl_buffer_reserve(device, own, call->workspace.bytes, on_host, call->error))
        return false;
    call->workspace.base = sl_buffer_place(own);
    return true;
}

/* Room on the host for a tile's records, for the ranks' widths, and for their messages. */
static bool reserve_on_host(sl_call *call) {
    sl_loss_memory *memory = call->memory;
    int64_t ranks = sl_ranks(call);
    int64_t bytes = sl_max(lines_bytes(call, sl_is_queued(call) ? 0 : call->tile_rows), 8 * ranks);
    if (call->waits || !call->steps.allgather)
        bytes = sl_max(bytes, own_message_bytes(call) * (1 + ranks));
    return (ranks == 1 || sl_scratch_reserve(&memory->on_host, bytes, call->error)) &&
           (call->workspace.order == ABSENT ||
            sl_scratch_reserve(&memory->order, call->rows * 2 * sizeof(int64_t), call->error)) &&
           (call->waits || sl_buffer_reserve(&call->context->device, &memory->unchecked,
                                             SUMMARY_BYTES, false, call->error));
}

static int kernel_type(const sl_tensor *tensor) {
    if (tensor->type.bits == 16)
        return tensor->type.code == kDLBfloat ? TYPE_BF16 : TYPE_F16;
    return tensor->type.bits == 64 ? TYPE_F64 : TYPE_F32;
}

static bool build_walker(sl_call *call, int which, const sl_program *program, int features) {
    bool selects = which == SL_SELECT;
    char options[96];
    (void)snprintf(options, sizeof options, "-DTYPE=%d -DOTHER_TYPE=%d -DFEATURES=%d -DACROSS=%d",
                   kernel_type(&call->views[VIEW_LOGITS]),
                   selects ? TYPE_F32 : kernel_type(&call->views[VIEW_OTHER]), features,
                   !selects && call->walk.across);
    return sl_kernel_get(&call->context->device, program, options, &call->kernels[which],
                         call->error);
}

bool sl_is_fused(const sl_call *call) {
    return may_fuse(call) && call->walk.job.parts == 1;
}

static bool build_kernels(sl_call *call) {
    const sl_walker *walker = call->walker;
    sl_device *device = &call->context->device;
    const char *row_options = call->wide ? "-DTYPE=3" : "-DTYPE=0";
    bool has_rounds = sl_has(call, FEATURE_JENSEN_SHANNON);
    int features = call->features | (has_rounds ? FEATURE_SECOND_ROUND : 0);
    if (!sl_kernel_get(device, &prepare_program, row_options, &call->kernels[SL_PREPARE],
                       call->error) ||
        !sl_kernel_get(device, &finish_program, row_options, &call->kernels[SL_FINISH],
                       call->error))
        return false;
    if (call->request.only_finishes)
        return true;
    if (call->scans && has_rounds &&
        !build_walker(call, SL_FIRST_ROUND, walker->scan, call->features))
        return false;
    if (sl_is_fused(call))
        return build_walker(call, SL_BOTH, walker->both, features);
    return (!call->scans || build_walker(call, SL_SCAN, walker->scan, features)) &&
           (!call->request.emits || build_walker(call, SL_EMIT, walker->emit, features)) &&
           (!call->scans || !call->k ||
            build_walker(call, SL_SELECT, walker->select, features & FEATURE_SOFTCAP));
}

bool sl_plan_call(sl_call *call) {
    const sl_request *request = &call->request;
    call->workspace.bytes = 0;
    call->tile_rows = call->rows;
    if (!sl_place_shard(call) || (request->extend && !request->extend(call, request->user)))
        return false;
    if (request->by_tiles)
        call->tile_strides[VIEW_OUTPUT] = call->tile_strides[VIEW_LOGITS];
    limit_tiles(call);
    if (!plan_walk(call))
        return false;
    lay_out_workspace(call);
    return call->measures || (reserve_workspace(call) && reserve_on_host(call) &&
                              sl_reserve_mirrors(call) && build_kernels(call));
}

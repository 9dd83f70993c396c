#include "src/loss/plan.h"

#include <stdio.h>
#include <stdlib.h>

#include "kernels/embedded.h"
#include "src/data/copy.h"
#include "src/loss/rows.h"
#include "src/loss/tile.h"

enum {
    /* Bounds the workspace. */
    MOST_TILE_ROWS = 16384,
    /* A thread's logits in one tile. Smaller tiles stay nearer the core between scan and emit, and
     * each costs two launches and a message. */
    TILE_BYTES = 1 << 20,
    /* The powers in one slot. This bounds the workspace. */
    POWERS_BYTES = 4 << 20,
    /* A separate output above this would only push the logits out of the cache. */
    STREAM_BYTES = 8 << 20,
    /* Below these, the work on each row outweighs a gather, or a vector across rows is mostly
       empty. */
    FEWEST_BYTES_ALONG = 384, /* of reals, in all inputs */
    FEWEST_ROWS_ACROSS = 8,
    /* A panel of short, contiguous rows stays in the nearest cache. */
    GATHERED_ROWS = 32,
    /* Vectors that one work-item sums into one record; more would cost accuracy. */
    MOST_STEPS = 1 << 17,
    MOST_PARTS = 256 /* for the sake of parallelism; one work-item merges them */
};

/* A tile takes a core this many times as long as a message: fewer where the two overlap, as they do
 * under MPI. */
enum { LATENCIES_A_TILE = 8, LATENCIES_A_BLOCKING_TILE = 40 };
static const double core_bytes_per_second = 1e10;

static const char *const row_sources[] = {job_h,      vector_cl, storage_cl, math_cl,
                                          record_h,   unit_cl,   entries_cl, scan_cl,
                                          factors_cl, emit_cl,   rows_cl,    NULL};
static const sl_program row_program = {"rows", row_sources, sizeof(job), VIEWS + 2};

/* Puts one view in the device's reach. Views that are the same share their memory, and an output
 * goes over the mirror of the logits. */
static bool bind(sl_call *call, int view) {
    sl_device *device = &call->context->device;
    const sl_tensor *tensor = &call->views[view];
    sl_tensor *bound = &call->plan.bound[view];
    *bound = *tensor;
    if (!tensor->host)
        return true;
    for (int earlier = 0; earlier < view; earlier++)
        if (sl_same_view(tensor, &call->views[earlier]) ||
            (view == VIEW_OUTPUT && !device->shares_host_memory && call->views[VIEW_LOGITS].host)) {
            *bound = call->plan.bound[earlier];
            return true;
        }
    if (device->shares_host_memory) {
        sl_memory *wrapper = &call->plan.wrappers[view];
        bool ok = sl_memory_wrap(device, tensor->host + tensor->low, tensor->high - tensor->low,
                                 wrapper, call->error);
        bound->memory = *wrapper;
        bound->offset = -tensor->low;
        return ok;
    }
    sl_buffer *mirror = &call->context->workspace.mirrors[view];
    if (!sl_buffer_reserve(device, mirror, tensor->elements * tensor->element_bytes, false,
                           call->error))
        return false;
    *bound = sl_tensor_packed(tensor, NULL, mirror->memory);
    return view == VIEW_OUTPUT || sl_copy(call->context, tensor, bound, call->error);
}

bool sl_return_output(sl_call *call) {
    const sl_tensor *output = &call->views[VIEW_OUTPUT];
    return !output->host || call->context->device.shares_host_memory ||
           sl_copy(call->context, &call->plan.bound[VIEW_OUTPUT], output, call->error);
}

void sl_plan_release(sl_plan *plan) {
    for (int view = 0; view < VIEWS; view++) {
        sl_memory_release(plan->wrappers[view]);
        plan->wrappers[view] = NULL;
    }
}

/* Lists the row axes from the innermost, joining those that every view steps through evenly. */
static bool lay_out(sl_call *call) {
    job *j = &call->plan.job;
    const sl_tensor *bound = call->plan.bound;
    for (int axis = bound->axes - 1; axis >= 0; axis--) {
        if (axis == call->axis || bound->shape[axis] == 1)
            continue;
        int64_t inner = j->row_axes - 1;
        bool joins = inner >= 0;
        for (int view = 0; view < VIEWS && joins; view++)
            joins = bound[view].strides[axis] ==
                    j->views[view].row_strides[inner] * j->row_shape[inner];
        if (joins) {
            j->row_shape[inner] *= bound->shape[axis];
            continue;
        }
        if (j->row_axes == MOST_ROW_AXES)
            return sl_invalid(
                call->error,
                "the rows have more than %d axes that are not contiguous with each other",
                MOST_ROW_AXES);
        for (int view = 0; view < VIEWS; view++)
            j->views[view].row_strides[j->row_axes] = bound[view].strides[axis];
        j->row_shape[j->row_axes++] = bound->shape[axis];
    }
    if (j->row_axes == 0)
        j->row_shape[0] = 1;
    for (int view = 0; view < VIEWS; view++) {
        j->views[view].offset = bound[view].offset / sl_max(1, bound[view].element_bytes);
        j->views[view].class_stride = bound[view].strides[call->axis];
    }
    const job_view *logits = &j->views[VIEW_LOGITS];
    bool rows_are_nearer = llabs(logits->class_stride) > 1 &&
                           llabs(logits->row_strides[0]) < llabs(logits->class_stride);
    int64_t bytes = call->width * sl_real_bytes(call->wide) * (1 + sl_has(call, FEATURE_OTHER));
    call->plan.across =
        bytes < FEWEST_BYTES_ALONG || (rows_are_nearer && j->row_shape[0] >= FEWEST_ROWS_ACROSS);
    j->panel_rows = rows_are_nearer ? PANEL_ROWS : GATHERED_ROWS;
    return true;
}

/* Rows that one group takes at a time; in the gpu shape, about. */
static int64_t group_rows(const sl_call *call) {
    const sl_device *device = &call->context->device;
    if (!call->plan.across)
        return 1;
    int64_t rows = device->gpu_shape ? device->group * (16 / call->views[VIEW_LOGITS].element_bytes)
                                     : call->plan.job.panel_rows;
    return sl_max(1, device->gpu_shape ? rows : sl_min(rows, call->plan.job.row_shape[0]));
}

int64_t sl_plan_groups(const sl_call *call, int64_t rows, int64_t parts) {
    /* A launch on several threads costs about as much as this many logits. */
    enum { WORTH_A_THREAD = 1 << 15 };
    int64_t groups = sl_divide_up(rows * parts, group_rows(call));
    return call->context->device.gpu_shape ? groups
                                           : sl_min(groups, rows * call->width / WORTH_A_THREAD);
}

/* Few long rows are split, so that the whole device has work. Only the call's shape decides, never
 * its tiles, so that the bits do not depend on a measured latency. */
static void choose_parts(sl_call *call) {
    const sl_device *device = &call->context->device;
    int64_t step = call->plan.across ? 1 : 8 * device->group; /* at least, in classes */
    int64_t wanted = device->gpu_shape     ? 8 * device->threads
                     : device->threads > 1 ? 4 * device->threads
                                           : 1;
    int64_t shortest = step * (device->gpu_shape ? 32 : 2048);
    int64_t groups = sl_divide_up(sl_max(1, call->rows), group_rows(call));
    int64_t parts = groups >= wanted ? 1
                                     : sl_round_up(sl_divide_up(wanted, groups),
                                                   device->gpu_shape ? 1 : device->threads);
    parts = sl_max(1, sl_min(sl_min(parts, MOST_PARTS), call->width / shortest));
    job *j = &call->plan.job;
    j->part_length = sl_round_up(
        sl_min(sl_divide_up(sl_max(1, call->width), parts), step * MOST_STEPS), step * 16);
    j->parts = sl_max(1, sl_divide_up(call->width, j->part_length));
}

/* Whether powers are kept changes the bits, so no measurement decides that either. */
static void choose_powers(sl_call *call) {
    const sl_device *device = &call->context->device;
    const sl_group *group = &call->context->group;
    const sl_tensor *logits = &call->views[VIEW_LOGITS];
    job *j = &call->plan.job;
    j->powers_pitch = sl_round_up(call->count * sl_real_bytes(call->wide), CACHE_LINE);
    call->plan.powers_rows = 0;
    if (device->gpu_shape || call->plan.across || j->parts > 1 || !call->scans || !call->emits ||
        sl_has(call, FEATURE_WITHOUT_POWERS) || device->threads * j->powers_pitch > POWERS_BYTES)
        return;
    /* A batch that rides with the agreement is scanned before anything may be written. */
    bool early = group->ranks > 1 && call->rows <= sl_first_message_rows(group, call->wide);
    bool may_overwrite = sl_same_view(&call->views[VIEW_OUTPUT], logits) &&
                         !sl_same_view(&call->views[VIEW_OTHER], logits) &&
                         logits->element_bytes > 2 && j->views[VIEW_LOGITS].class_stride == 1 &&
                         !sl_has(call, FEATURE_EMIT_READS_LOGITS);
    /* Moving f32 powers through the last cache costs as much as computing them again. So it does in
     * place, in the large tiles of a caller's collective. */
    if (logits->type.bits == 32 && group->ranks > 1 &&
        (!may_overwrite || !group->has_mpi || call->rows <= sl_packet_rows(call->wide)))
        return;
    int64_t tile = early ? call->rows : sl_min(call->rows, sl_tile_rows_wanted(call));
    /* Alone, one launch scans and emits each row in turn. */
    bool by_row = group->ranks > 1 && tile * j->powers_pitch <= POWERS_BYTES;
    j->powers = may_overwrite && !early ? POWERS_IN_PLACE
                : by_row                ? POWERS_BY_ROW
                                        : POWERS_BY_THREAD;
    if (j->powers != POWERS_IN_PLACE)
        call->plan.powers_rows = sl_max(device->threads, by_row ? tile : 0);
}

static void set_number(job *j, int which, double value, bool wide) {
    float narrow = (float)value;
    uint32_t bits = 0;
    memcpy(&bits, &narrow, sizeof bits);
    j->numbers[which] = bits;
    if (wide)
        memcpy(&j->numbers[which], &value, sizeof value);
}

static void describe_job(sl_call *call) {
    const shardloss_problem *problem = &call->problem;
    const sl_tensor *output = &call->views[VIEW_OUTPUT];
    job *j = &call->plan.job;
    j->start = call->start;
    j->count = call->count;
    j->width = call->width;
    j->entries = call->entries;
    bool in_place = sl_same_view(output, &call->views[VIEW_LOGITS]) ||
                    sl_same_view(output, &call->views[VIEW_OTHER]);
    j->stream = output->elements * output->element_bytes <= STREAM_BYTES ? STREAM_NOTHING
                : in_place                                               ? STREAM_ZEROS
                                                                         : STREAM_ALL;
    const double numbers[NUMBERS] = {
        [NUMBER_GAIN] = call->gains.student,
        [NUMBER_TEACHER_GAIN] = call->gains.teacher,
        [NUMBER_CHAIN] = problem->logit_scale / problem->temperature,
        [NUMBER_CAP_SCALE] = problem->softcap > 0 ? problem->logit_scale / problem->softcap : 0,
        [NUMBER_UNIFORM] = call->smoothing / (double)sl_max(1, call->vocabulary),
        [NUMBER_SOFT] = 1 - call->smoothing,
        [NUMBER_NEGLIGIBLE] = -1000 / call->gains.student,
    };
    for (int i = 0; i < NUMBERS; i++)
        set_number(j, i, numbers[i], call->wide);
}

static int kernel_type(const sl_tensor *tensor) {
    if (tensor->type.bits == 16)
        return tensor->type.code == kDLBfloat ? TYPE_BF16 : TYPE_F16;
    return tensor->type.bits == 64 ? TYPE_F64 : TYPE_F32;
}

bool sl_plan_kernel(const sl_call *call, const sl_program *program, bool across,
                    sl_kernel **kernel) {
    char options[96];
    (void)snprintf(options, sizeof options, "-DTYPE=%d -DOTHER_TYPE=%d -DFEATURES=%d -DACROSS=%d",
                   kernel_type(&call->views[VIEW_LOGITS]), kernel_type(&call->views[VIEW_OTHER]),
                   call->features, across);
    return sl_kernel_get(&call->context->device, program, options, kernel, call->error);
}

static bool push_class_weights(sl_call *call) {
    const double *weights = sl_list(call, SL_CLASS_WEIGHTS);
    sl_buffer *buffer = &call->context->workspace.class_weights;
    size_t bytes = call->count * sl_real_bytes(call->wide);
    if (!sl_buffer_reserve(&call->context->device, buffer, bytes, true, call->error))
        return false;
    for (int64_t i = 0; i < call->count; i++)
        sl_real_set((sl_reals){buffer->host.data, call->wide}, i, weights[call->start + i]);
    return sl_buffer_push(&call->context->device, buffer, 0, bytes, call->error);
}

bool sl_plan_call(sl_call *call) {
    sl_plan *plan = &call->plan;
    sl_plan_release(plan);
    plan->job = (job){0};
    for (int view = 0; view < VIEWS; view++)
        if (!bind(call, view))
            return false;
    if (!lay_out(call))
        return false;
    choose_parts(call);
    describe_job(call);
    sl_group *group = &call->context->group;
    plan->most_rows = group->ranks == 1
                          ? MOST_TILE_ROWS
                          : sl_min(MOST_TILE_ROWS, sl_message_rows(group, call->wide));
    choose_powers(call);
    return sl_reserve_rows(call) && sl_reserve_tiles(call) &&
           (!sl_has(call, FEATURE_CLASS_WEIGHTS) || push_class_weights(call)) &&
           (call->views[VIEW_LOGITS].elements == 0 ||
            sl_plan_kernel(call, &row_program, plan->across, &plan->kernel));
}

int64_t sl_tile_rows_wanted(const sl_call *call) {
    const sl_device *device = &call->context->device;
    const sl_group *group = &call->context->group;
    /* Tiles pay only where a cache lies between a scan, a message and an emit. */
    if (group->ranks == 1 || device->is_gpu || !call->scans || !call->emits)
        return call->plan.most_rows;
    double seconds =
        group->latency * (group->has_mpi ? LATENCIES_A_TILE : LATENCIES_A_BLOCKING_TILE);
    double bytes = fmax(TILE_BYTES, seconds * core_bytes_per_second) * device->threads;
    int64_t row_bytes =
        sl_divide_up(call->vocabulary, group->ranks) * call->views[VIEW_LOGITS].element_bytes;
    int64_t rows = (int64_t)fmin(bytes / (double)sl_max(1, row_bytes), MOST_TILE_ROWS);
    int64_t together = device->threads * (call->plan.across ? call->plan.job.panel_rows : 1);
    return sl_min(call->plan.most_rows, sl_round_up(sl_max(1, rows), together));
}

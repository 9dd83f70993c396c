/* Top-k: a forward call for each row's sum, a selection on each shard, and a gather. */
#include <inttypes.h>

#include "kernels/embedded.h"
#include "src/loss/check.h"
#include "src/loss/lists.h"
#include "src/loss/plan.h"
#include "src/loss/run.h"
#include "src/loss/saved.h"

enum { TILE_CANDIDATES = 1 << 17 }; /* of all ranks together; bounds the memory */

static const char *const sources[] = {job_h,    vector_cl, storage_cl, math_cl,
                                      record_h, unit_cl,   topk_cl,    NULL};
static const sl_program program = {"topk", sources, sizeof(job), 2};

typedef struct candidate {
    double value;
    int64_t class; /* INT64_MAX: none */
} candidate;

typedef struct topk {
    int64_t k, tile_rows;
    DLTensor *given_classes, *given_log_probs;
    sl_tensor classes, log_probs;
    sl_kernel *kernel;
    job job;
    /* In the workspace: one row's lists from the parts; a tile's from this rank, and from all. */
    candidate *parts, *mine, *all;
    int64_t *cursors;
} topk;

static bool check_result(sl_call *call, const topk *t, const DLTensor *given, const char *name,
                         sl_tensor *tensor, int list) {
    if (!sl_tensor_read(&call->context->device, given, name, tensor, call->error) || !given)
        return !sl_failed(call);
    int last = tensor->axes - 1;
    if (last < 0 || tensor->shape[last] != t->k || !sl_is_per_row(call, tensor, last))
        return sl_invalid(call->error,
                          "%s: shape %s is not the rows' with one more axis of %" PRId64, name,
                          sl_shape_of(tensor).text, t->k);
    return sl_check_list_output(call, tensor, list == SL_ARGMAX) &&
           sl_list_reserve(call->context, tensor, &call->context->workspace.lists[list]);
}

static bool reserve(sl_call *call, topk *t) {
    sl_workspace *workspace = &call->context->workspace;
    int64_t ranks = call->context->group.ranks;
    t->job = call->plan.job;
    if (call->plan.across) {
        t->job.parts = 1;
        t->job.part_length = call->width;
    }
    t->job.entries = sl_min(t->k, t->job.part_length);
    t->tile_rows = sl_min(call->rows, sl_max(1, TILE_CANDIDATES / (t->k * ranks)));
    int64_t a_row = t->job.parts * t->job.entries, a_tile = t->tile_rows * t->k;
    int64_t candidates = a_row + a_tile * (1 + ranks) + sl_max(ranks, t->job.parts);
    size_t saved_size = shardloss_saved_size(call->rows);
    if (!sl_scratch_reserve(&workspace->candidates, candidates * sizeof(candidate) + saved_size,
                            call->error))
        return false;
    t->parts = workspace->candidates.data;
    t->mine = t->parts + a_row;
    t->all = t->mine + a_tile;
    t->cursors = (int64_t *)(t->all + a_tile * ranks);
    call->results.saved = t->parts + candidates;
    call->results.saved_size = saved_size;
    return sl_check_saved(call) &&
           sl_buffer_reserve(&call->context->device, &workspace->selection,
                             t->tile_rows * a_row * sizeof(candidate), true, call->error);
}

static bool check(sl_call *call, void *user) {
    topk *t = user;
    if (call->problem.labels || call->views[VIEW_OTHER].name)
        return sl_invalid(call->error, "top-k takes no target");
    if (t->k < 1 || t->k > call->vocabulary)
        return sl_invalid(call->error,
                          "k is %" PRId64 "; it must be from 1 to the vocabulary's %" PRId64
                          " classes",
                          t->k, call->vocabulary);
    return check_result(call, t, t->given_classes, "classes", &t->classes, SL_ARGMAX) &&
           check_result(call, t, t->given_log_probs, "log_probs", &t->log_probs, SL_LOG_PROBS) &&
           reserve(call, t) &&
           (!call->plan.kernel || sl_plan_kernel(call, &program, false, &t->kernel));
}

/* Sorted lists of `length` candidates, `stride` apart, that are merged one candidate at a time. */
typedef struct merger {
    const candidate *lists;
    int64_t count, length, stride, *cursors;
} merger;

static merger start_merge(const topk *t, const candidate *lists, int64_t count, int64_t length,
                          int64_t stride) {
    memset(t->cursors, 0, count * sizeof *t->cursors);
    return (merger){lists, count, length, stride, t->cursors};
}

static candidate next_best(const merger *m) {
    candidate best = {-INFINITY, INT64_MAX};
    int64_t from = 0;
    for (int64_t list = 0; list < m->count; list++) {
        if (m->cursors[list] >= m->length)
            continue;
        candidate head = m->lists[list * m->stride + m->cursors[list]];
        if (head.value > best.value || (head.value == best.value && head.class < best.class)) {
            best = head;
            from = list;
        }
    }
    m->cursors[from] += best.class != INT64_MAX;
    return best;
}

static void select_tile(sl_call *call, topk *t, int64_t first_row, int64_t rows) {
    sl_device *device = &call->context->device;
    sl_buffer *buffer = &call->context->workspace.selection;
    job *j = &t->job;
    int64_t a_row = t->kernel ? j->parts * j->entries : 0;
    j->first_row = first_row;
    j->rows = rows;
    j->entries_at = rows * a_row * (int64_t)sizeof(int64_t);
    const sl_memory buffers[] = {call->plan.bound[VIEW_LOGITS].memory, buffer->memory};
    if (t->kernel &&
        sl_kernel_launch(device, t->kernel, j, buffers, rows * j->parts, call->error))
        sl_buffer_pull(device, buffer, 0, j->entries_at + rows * a_row * sl_real_bytes(call->wide),
                       call->error);
    if (!sl_device_finish(device, call->error) || sl_failed(call))
        return;
    const int64_t *classes = buffer->host.data;
    sl_reals values = {(char *)buffer->host.data + j->entries_at, call->wide};
    for (int64_t row = 0; row < rows; row++) {
        for (int64_t i = 0, at = row * a_row; i < a_row; i++, at++)
            t->parts[i] =
                (candidate){sl_real_get(values, at),
                            classes[at] == INT64_MAX ? INT64_MAX : classes[at] + call->start};
        merger m = start_merge(t, t->parts, a_row ? j->parts : 0, j->entries, j->entries);
        for (int64_t i = 0; i < t->k; i++)
            t->mine[row * t->k + i] = next_best(&m);
    }
}

static double transformed(const shardloss_problem *problem, double logit) {
    return problem->softcap > 0 && isfinite(logit)
               ? tanh(logit * problem->logit_scale / problem->softcap)
               : logit;
}

static void report_tile(sl_call *call, const topk *t, int64_t first_row, int64_t rows) {
    sl_scratch *lists = call->context->workspace.lists;
    for (int64_t row = 0; row < rows; row++) {
        merger m =
            start_merge(t, t->all + row * t->k, call->context->group.ranks, t->k, rows * t->k);
        double sum = sl_record_get(&call->saved, first_row + row).field[FIELD_SUM];
        double log_sum = log(sum), max = 0;
        for (int64_t i = 0, at = (first_row + row) * t->k; i < t->k; i++, at++) {
            candidate best = next_best(&m);
            double value = transformed(&call->problem, best.value);
            max = i == 0 ? value : max;
            if (t->classes.name)
                ((int64_t *)lists[SL_ARGMAX].data)[at] = sum > 0 ? best.class : -1;
            if (t->log_probs.name)
                ((double *)lists[SL_LOG_PROBS].data)[at] =
                    sum > 0 ? call->gains.student * (value - max) - log_sum : NAN;
        }
    }
}

static void run_topk(sl_call *call, topk *t) {
    shardloss_context *context = call->context;
    for (int64_t row = 0; row < call->rows; row += t->tile_rows) {
        int64_t rows = sl_min(t->tile_rows, call->rows - row);
        if (!sl_failed(call))
            select_tile(call, t, row, rows);
        if (!sl_group_gather(&context->group, t->mine, t->all, rows * t->k * sizeof(candidate),
                             call->error))
            return;
        if (!sl_failed(call))
            report_tile(call, t, row, rows);
    }
    if (sl_share_failure(&context->group, call->error) &&
        !(sl_list_write(context, &context->workspace.lists[SL_ARGMAX], &t->classes) &&
          sl_list_write(context, &context->workspace.lists[SL_LOG_PROBS], &t->log_probs)))
        sl_defer_failure(context);
}

shardloss_status shardloss_topk(shardloss_context *context, const shardloss_problem *problem,
                                int64_t k, DLTensor *classes, DLTensor *log_probs) {
    if (!sl_usable(context))
        return SHARDLOSS_INVALID_ARGUMENT;
    sl_error *error = sl_begin(context, __func__);
    shardloss_results results = SHARDLOSS_RESULTS_INIT;
    sl_request request = {.operation = SL_FORWARD,
                          .problem = problem,
                          .results = &results,
                          .extra_options = (uint64_t)k};
    topk t = {.k = k, .given_classes = classes, .given_log_probs = log_probs};
    sl_call call;
    if (sl_run(context, &request, &call, check, &t))
        run_topk(&call, &t);
    sl_plan_release(&call.plan);
    return error->status;
}

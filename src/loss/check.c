#include "src/loss/check.h"

#include <inttypes.h>

#include "src/loss/lists.h"
#include "src/loss/options.h"
#include "src/loss/rows.h"

static bool read_tensor(sl_call *call, const DLTensor *given, const char *name, sl_tensor *tensor) {
    return sl_tensor_read(&call->context->device, given, name, tensor, call->error);
}

static bool check_float(const sl_call *call, const sl_tensor *tensor) {
    if (!sl_tensor_is_float(tensor))
        return sl_invalid(call->error, "%s: the type must be f32, bf16, f16 or f64", tensor->name);
    return tensor->type.bits < 64 || call->context->device.has_f64 ||
           sl_invalid(call->error, "%s: the device has no f64", tensor->name);
}

static bool check_logits(sl_call *call) {
    sl_tensor *logits = &call->views[VIEW_LOGITS];
    if (!call->problem.logits)
        return sl_invalid(call->error, "the problem has no logits");
    if (!read_tensor(call, call->problem.logits, "logits", logits) || !check_float(call, logits))
        return false;
    int axis = call->problem.axis;
    if (axis < -logits->axes || axis >= logits->axes)
        return sl_invalid(call->error, "axis %d is out of range for logits of shape %s", axis,
                          sl_shape_of(logits).text);
    call->axis = axis < 0 ? axis + logits->axes : axis;
    call->width = logits->shape[call->axis];
    call->wide = logits->type.bits == 64;
    call->rows = 1;
    for (int i = 0; i < logits->axes; i++)
        call->rows *= i == call->axis ? 1 : logits->shape[i];
    return true;
}

static bool check_like_logits(sl_call *call, const DLTensor *given, const char *name, int view) {
    const sl_tensor *logits = &call->views[VIEW_LOGITS];
    sl_tensor *tensor = &call->views[view];
    if (!given)
        return sl_invalid(call->error, "%s is NULL", name);
    return read_tensor(call, given, name, tensor) && check_float(call, tensor) &&
           (sl_same_shape(tensor, logits) ||
            sl_invalid(call->error, "%s: shape %s differs from the logits' %s", name,
                       sl_shape_of(tensor).text, sl_shape_of(logits).text));
}

/* An output may overlap nothing that the kernel reads, unless it is that very view. */
static bool check_output(const sl_call *call, const sl_tensor *output, bool may_be_in_place) {
    for (int view = 0; view < VIEWS; view++) {
        const sl_tensor *other = &call->views[view];
        if (other != output && sl_may_overlap(output, other) &&
            !(may_be_in_place && sl_same_view(output, other)))
            return sl_invalid(call->error, "%s overlaps %s%s", output->name, other->name,
                              may_be_in_place ? " without being the same view" : "");
    }
    return sl_tensor_check_writable(output, call->error);
}

bool sl_check_list_output(const sl_call *call, const sl_tensor *output, bool integers) {
    if (output->type.code != (integers ? kDLInt : kDLFloat) ||
        !(output->type.bits == 64 || (output->type.bits == 32 && !integers)))
        return sl_invalid(call->error, "%s: the type must be %s", output->name,
                          integers ? "int64" : "f32 or f64");
    return check_output(call, output, false);
}

static bool check_views(sl_call *call) {
    const shardloss_problem *problem = &call->problem;
    const sl_request *request = &call->request;
    if (sl_is_softmax_backward(call)
            ? !check_like_logits(call, request->output_gradient, "output_gradient", VIEW_OTHER)
        : problem->teacher
            ? !check_like_logits(call, problem->teacher, "teacher", VIEW_OTHER)
            : problem->soft_targets &&
                  !check_like_logits(call, problem->soft_targets, "soft_targets", VIEW_OTHER))
        return false;
    if (!call->emits)
        return true;
    const sl_tensor *output = &call->views[VIEW_OUTPUT];
    return check_like_logits(call, request->output, "the output", VIEW_OUTPUT) &&
           (sl_same_type(output, &call->views[VIEW_LOGITS]) ||
            sl_invalid(call->error, "the output's type differs from the logits'")) &&
           check_output(call, output, true);
}

bool sl_is_per_row(const sl_call *call, const sl_tensor *tensor, int axes) {
    const sl_tensor *logits = &call->views[VIEW_LOGITS];
    int64_t elements = 1;
    int long_axes = 0, next = 0;
    bool same = true;
    for (int i = 0; i < axes; i++) {
        if (tensor->shape[i] == 1)
            continue;
        while (next < logits->axes && (next == call->axis || logits->shape[next] == 1))
            next++;
        same = same && next < logits->axes && logits->shape[next++] == tensor->shape[i];
        elements *= tensor->shape[i];
        long_axes++;
    }
    return elements == call->rows && (same || long_axes == 1);
}

static bool wrong_rows(const sl_call *call, const sl_tensor *tensor) {
    return sl_invalid(call->error,
                      "%s: shape %s does not match the %" PRId64
                      " rows of logits of shape %s with classes on axis %d",
                      tensor->name, sl_shape_of(tensor).text, call->rows,
                      sl_shape_of(&call->views[VIEW_LOGITS]).text, call->axis);
}

static bool check_labels(sl_call *call) {
    const sl_tensor *labels = &call->lists[SL_LABELS];
    int last = labels->axes - 1;
    if (!sl_tensor_is_integer(labels))
        return sl_invalid(call->error, "labels: the type must be an integer one");
    if (sl_is_per_row(call, labels, labels->axes))
        call->entries = 1;
    else if (last >= (call->views[VIEW_LOGITS].axes > 1) && sl_is_per_row(call, labels, last))
        call->entries = labels->shape[last];
    call->one_label = call->entries == 1 && !call->problem.label_weights;
    return call->entries > 0 || wrong_rows(call, labels);
}

static bool is_single_upstream(const sl_call *call, int which) {
    return which >= SL_UPSTREAM_LOSS && which <= SL_UPSTREAM_LSE &&
           call->lists[which].elements == 1;
}

static bool spread_over_rows(const sl_call *call, sl_scratch *list) {
    double value = *(double *)list->data;
    if (!sl_scratch_reserve(list, call->rows * sizeof value, call->error))
        return false;
    for (int64_t row = 0; row < call->rows; row++)
        ((double *)list->data)[row] = value;
    return true;
}

static bool check_list(sl_call *call, int which) {
    const sl_tensor *tensor = &call->lists[which], *labels = &call->lists[SL_LABELS];
    if (which == SL_LABELS)
        return check_labels(call);
    if (which >= SL_ROW_LOSS && !sl_check_list_output(call, tensor, which == SL_ARGMAX))
        return false;
    if (!sl_tensor_is_float(tensor) && !sl_tensor_is_integer(tensor))
        return sl_invalid(call->error, "%s: the type must be a real number's", tensor->name);
    if (which == SL_LABEL_WEIGHTS)
        return sl_same_shape(tensor, labels) ||
               sl_invalid(call->error, "label_weights: shape %s differs from the labels' %s",
                          sl_shape_of(tensor).text, sl_shape_of(labels).text);
    return which == SL_CLASS_WEIGHTS || is_single_upstream(call, which) ||
           sl_is_per_row(call, tensor, tensor->axes) || wrong_rows(call, tensor);
}

static bool check_lists(sl_call *call) {
    const struct {
        const DLTensor *given;
        const char *name;
    } lists[SL_LISTS] = {
        [SL_LABELS] = {call->problem.labels, "labels"},
        [SL_LABEL_WEIGHTS] = {call->problem.label_weights, "label_weights"},
        [SL_CLASS_WEIGHTS] = {call->problem.class_weights, "class_weights"},
        [SL_ROW_WEIGHTS] = {call->problem.row_weights, "row_weights"},
        [SL_UPSTREAM_LOSS] = {call->upstream.row_loss, "upstream row_loss"},
        [SL_UPSTREAM_LOG_PROBS] = {call->upstream.log_probs, "upstream log_probs"},
        [SL_UPSTREAM_ENTROPY] = {call->upstream.entropy, "upstream entropy"},
        [SL_UPSTREAM_LSE] = {call->upstream.lse, "upstream lse"},
        [SL_ROW_LOSS] = {call->results.row_loss, "row_loss"},
        [SL_ROW_Z_LOSS] = {call->results.row_z_loss, "row_z_loss"},
        [SL_LOG_PROBS] = {call->results.log_probs, "log_probs"},
        [SL_ENTROPY] = {call->results.entropy, "entropy"},
        [SL_LSE] = {call->results.lse, "lse"},
        [SL_ARGMAX] = {call->results.argmax, "argmax"},
    };
    for (int i = 0; i < SL_LISTS; i++) {
        sl_tensor *tensor = &call->lists[i];
        sl_scratch *list = &call->context->workspace.lists[i];
        if (!lists[i].given)
            continue;
        if (!read_tensor(call, lists[i].given, lists[i].name, tensor) || !check_list(call, i) ||
            !(i >= SL_ROW_LOSS ? sl_list_reserve(call->context, tensor, list)
                               : sl_list_read(call->context, tensor, i == SL_LABELS, list)) ||
            (is_single_upstream(call, i) && !spread_over_rows(call, list)))
            return false;
    }
    return call->one_label || !(call->results.log_probs || call->upstream.log_probs) ||
           sl_invalid(call->error, "log_probs needs one label a row, with no label weights");
}

static uint64_t hash_list(const sl_call *call, int which, uint64_t seed) {
    return sl_hash(seed, sl_list(call, which), call->lists[which].elements * sizeof(double));
}

bool sl_check_request(sl_call *call) {
    if (!sl_check_options(call) || !check_logits(call) || !check_views(call) || !check_lists(call))
        return false;
    sl_choose_features(call);
    call->labels_hash = hash_list(call, SL_LABELS, hash_list(call, SL_LABEL_WEIGHTS, 0));
    call->weights_hash = hash_list(call, SL_CLASS_WEIGHTS, hash_list(call, SL_ROW_WEIGHTS, 0));
    return true;
}

static bool check_class_weights(const sl_call *call) {
    const double *weights = sl_list(call, SL_CLASS_WEIGHTS);
    int64_t count = call->lists[SL_CLASS_WEIGHTS].elements;
    if (weights && count != call->vocabulary)
        return sl_invalid(call->error, "class_weights: %" PRId64 " weights for %" PRId64 " classes",
                          count, call->vocabulary);
    for (int64_t i = 0; weights && i < count; i++)
        if (!(weights[i] >= 0 && weights[i] < INFINITY))
            return sl_invalid(call->error,
                              "class_weights: class %" PRId64
                              " has weight %g; it must be finite and not negative",
                              i, weights[i]);
    return true;
}

bool sl_check_targets(sl_call *call) {
    const int64_t *labels = sl_list(call, SL_LABELS);
    for (int64_t i = 0; labels && i < call->rows * call->entries; i++)
        if ((labels[i] < 0 || labels[i] >= call->vocabulary) &&
            labels[i] != call->problem.ignore_index)
            return sl_invalid(call->error,
                              "row %" PRId64 " has label %" PRId64
                              ", outside the vocabulary of %" PRId64 " classes",
                              i / call->entries, labels[i], call->vocabulary);
    if (!check_class_weights(call))
        return false;
    double classes = (double)call->vocabulary;
    call->smoothing = call->problem.label_smoothing;
    if (call->problem.smoothing_spares_label)
        call->smoothing *= classes > 1 ? classes / (classes - 1) : 1;
    sl_count_rows(call);
    return true;
}

uint64_t sl_scan_options_hash(const sl_call *call) {
    const shardloss_problem *problem = &call->problem;
    int shaping = FEATURE_LABELS | FEATURE_DENSE | FEATURE_CLASS_WEIGHTS | FEATURE_TEACHER;
    const double numbers[] = {problem->label_smoothing,
                              problem->logit_scale,
                              problem->softcap,
                              problem->temperature,
                              call->features & shaping,
                              call->wide,
                              problem->smoothing_spares_label != 0};
    return sl_hash((uint64_t)problem->ignore_index, numbers, sizeof numbers);
}

void sl_state_call(const sl_call *call, sl_agreement *agreement) {
    const shardloss_problem *problem = &call->problem;
    const double numbers[] = {problem->z_loss, problem->denominator, problem->reduction,
                              call->features, call->scans};
    DLDataType type = call->views[VIEW_LOGITS].type;
    uint64_t options = sl_scan_options_hash(call) + call->request.extra_options;
    sl_agreement_state(agreement, SL_SAME_ROWS, (uint64_t)call->rows);
    sl_agreement_state(agreement, SL_SAME_TYPE, (uint64_t)type.code << 8 | type.bits);
    sl_agreement_state(agreement, SL_SAME_ORDER, problem->start == SHARDLOSS_RANK_ORDER);
    sl_agreement_state(agreement, SL_SAME_OPTIONS, sl_hash(options, numbers, sizeof numbers));
    sl_agreement_state(agreement, SL_SAME_LABELS, call->labels_hash);
    sl_agreement_state(agreement, SL_SAME_WEIGHTS, call->weights_hash);
    sl_agreement_shard(agreement, sl_min(call->start, call->vocabulary), call->count,
                       call->vocabulary);
}

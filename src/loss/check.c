#include "src/loss/check.h"

#include <inttypes.h>

#include "src/loss/options.h"

static bool read_structs(sl_call *call) {
    sl_request *request = &call->request;
    sl_error *error = call->error;
    if (!sl_read_struct(&call->problem, sizeof call->problem, request->problem, "shardloss_problem",
                        error) ||
        !sl_read_struct(&call->upstream, sizeof call->upstream, request->upstream,
                        "shardloss_upstream", error) ||
        !sl_read_struct(&call->results, sizeof call->results, request->results, "shardloss_results",
                        error) ||
        !sl_read_struct(&call->steps, sizeof call->steps, request->steps, "shardloss_steps", error))
        return false;
    if (!request->steps)
        return true;
    call->waits = call->steps.wait;
    request->kind = call->steps.output;
    request->output_gradient = call->steps.output_gradient;
    return (unsigned)request->kind <= SHARDLOSS_EMIT_LOG_SOFTMAX_GRADIENT ||
           sl_invalid(error, "the steps' output is none of its enum's values");
}

static bool read_tensor(sl_call *call, const DLTensor *given, const char *name, sl_tensor *tensor) {
    const sl_device *device = &call->context->device;
    if (!sl_tensor_read(device, given, name, tensor, call->error))
        return false;
    return tensor->type.code != kDLFloat || tensor->type.bits < 64 || device->has_f64 ||
           sl_invalid(call->error, "%s: the device has no f64", name);
}

static bool read_view(sl_call *call, const DLTensor *given, const char *name, int view) {
    sl_tensor *tensor = &call->views[view];
    const sl_tensor *logits = &call->views[VIEW_LOGITS];
    if (!given)
        return view == VIEW_LOGITS ? sl_invalid(call->error, "the problem has no logits")
                                   : sl_invalid(call->error, "%s is NULL", name);
    if (call->request.by_tiles ? !sl_tensor_read_layout(given, name, tensor, call->error)
                               : !read_tensor(call, given, name, tensor))
        return false;
    if (!sl_tensor_is_float(tensor))
        return sl_invalid(call->error, "%s: the type must be f32, bf16, f16 or f64", name);
    return sl_same_shape(tensor, logits) ||
           sl_invalid(call->error, "%s: shape %s differs from the logits' %s", name,
                      sl_shape_of(tensor).text, sl_shape_of(logits).text);
}

static bool check_logits(sl_call *call) {
    const sl_tensor *logits = &call->views[VIEW_LOGITS];
    if (!read_view(call, call->problem.logits, "logits", VIEW_LOGITS))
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

static bool check_other_views(sl_call *call) {
    const shardloss_problem *problem = &call->problem;
    const sl_request *request = &call->request;
    if (sl_is_softmax_backward(call)
            ? !read_view(call, request->output_gradient, "output_gradient", VIEW_OTHER)
        : problem->teacher ? !read_view(call, problem->teacher, "teacher", VIEW_OTHER)
                           : problem->soft_targets && !read_view(call, problem->soft_targets,
                                                                 "soft_targets", VIEW_OTHER))
        return false;
    if (!request->emits || request->by_tiles)
        return true;
    return read_view(call, request->output, "the output", VIEW_OUTPUT) &&
           (sl_same_type(&call->views[VIEW_OUTPUT], &call->views[VIEW_LOGITS]) ||
            sl_invalid(call->error, "the output's type differs from the logits'"));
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

static bool check_labels(sl_call *call, const sl_tensor *labels) {
    int last = labels->axes - 1;
    if (!sl_tensor_is_integer(labels))
        return sl_invalid(call->error, "labels: the type must be an integer one");
    if (sl_is_per_row(call, labels, labels->axes))
        call->labels_a_row = 1;
    else if (last >= (call->views[VIEW_LOGITS].axes > 1) && sl_is_per_row(call, labels, last))
        call->labels_a_row = labels->shape[last];
    return call->labels_a_row > 0 || wrong_rows(call, labels);
}

static bool check_top(sl_call *call, const sl_tensor *tensor) {
    int last = tensor->axes - 1;
    if (!call->k && last >= 0)
        call->k = tensor->shape[last];
    return (last >= 0 && call->k > 0 && tensor->shape[last] == call->k &&
            sl_is_per_row(call, tensor, last)) ||
           sl_invalid(call->error,
                      "%s: shape %s is not the rows' with one more axis of k = %" PRId64
                      " classes, at least 1",
                      tensor->name, sl_shape_of(tensor).text, call->k);
}

static bool check_list_type(const sl_call *call, int which, const sl_tensor *tensor) {
    bool is_class = which == LIST_ARGMAX || which == LIST_TOP_CLASSES;
    if (which < LIST_ROW_LOSS)
        return sl_tensor_is_float(tensor) || sl_tensor_is_integer(tensor) ||
               sl_invalid(call->error, "%s: the type must be a real number's", tensor->name);
    return (tensor->type.code == (is_class ? kDLInt : kDLFloat) &&
            (tensor->type.bits == 64 || (tensor->type.bits == 32 && !is_class))) ||
           sl_invalid(call->error, "%s: the type must be %s", tensor->name,
                      is_class ? "int64" : "f32 or f64");
}

static bool check_list_shape(sl_call *call, int which, const sl_tensor *tensor) {
    const sl_tensor *labels = &call->small[LIST_LABELS];
    int count = which == LIST_TOTALS ? SHARDLOSS_TOTALS : 1;
    switch (which) {
    case LIST_LABELS:
        return check_labels(call, tensor);
    case LIST_LABEL_WEIGHTS:
        return !labels->name || sl_same_shape(tensor, labels) ||
               sl_invalid(call->error, "label_weights: shape %s differs from the labels' %s",
                          sl_shape_of(tensor).text, sl_shape_of(labels).text);
    case LIST_CLASS_WEIGHTS: /* counted once the vocabulary's size is known */
        return true;
    case LIST_OF_REDUCED_LOSS:
    case LIST_REDUCED_LOSS:
    case LIST_TOTALS:
        return tensor->elements == count ||
               sl_invalid(call->error, "%s: it has %" PRId64 " elements, not %d", tensor->name,
                          tensor->elements, count);
    case LIST_TOP_CLASSES:
    case LIST_TOP_LOG_PROBS:
        return check_top(call, tensor);
    default:
        return (which >= LIST_OF_ROW_LOSS && which < LIST_ROW_LOSS && tensor->elements == 1) ||
               sl_is_per_row(call, tensor, tensor->axes) || wrong_rows(call, tensor);
    }
}

static bool check_lists(sl_call *call) {
    const struct {
        const DLTensor *given;
        const char *name;
    } lists[LISTS] = {
        [LIST_LABELS] = {call->problem.labels, "labels"},
        [LIST_LABEL_WEIGHTS] = {call->problem.label_weights, "label_weights"},
        [LIST_CLASS_WEIGHTS] = {call->problem.class_weights, "class_weights"},
        [LIST_ROW_WEIGHTS] = {call->problem.row_weights, "row_weights"},
        [LIST_ROW_TEMPERATURES] = {call->problem.row_temperatures, "row_temperatures"},
        [LIST_OF_ROW_LOSS] = {call->upstream.row_loss, "upstream row_loss"},
        [LIST_OF_LOG_PROBS] = {call->upstream.log_probs, "upstream log_probs"},
        [LIST_OF_ENTROPY] = {call->upstream.entropy, "upstream entropy"},
        [LIST_OF_LSE] = {call->upstream.lse, "upstream lse"},
        [LIST_OF_REDUCED_LOSS] = {call->upstream.reduced_loss, "upstream reduced_loss"},
        [LIST_ROW_LOSS] = {call->results.row_loss, "row_loss"},
        [LIST_ROW_Z_LOSS] = {call->results.row_z_loss, "row_z_loss"},
        [LIST_LOG_PROBS] = {call->results.log_probs, "log_probs"},
        [LIST_ENTROPY] = {call->results.entropy, "entropy"},
        [LIST_LSE] = {call->results.lse, "lse"},
        [LIST_ARGMAX] = {call->results.argmax, "argmax"},
        [LIST_REDUCED_LOSS] = {call->results.reduced_loss, "reduced_loss"},
        [LIST_TOTALS] = {call->results.totals, "totals"},
        [LIST_TOP_CLASSES] = {call->results.top_classes, "top_classes"},
        [LIST_TOP_LOG_PROBS] = {call->results.top_log_probs, "top_log_probs"},
    };
    call->k = call->request.k;
    if (call->request.is_topk && call->k < 1)
        return sl_invalid(call->error, "k is %" PRId64 "; it must be at least 1", call->k);
    for (int i = 0; i < LISTS; i++) {
        sl_tensor *tensor = &call->small[i];
        if (lists[i].given &&
            (!read_tensor(call, lists[i].given, lists[i].name, tensor) ||
             !check_list_type(call, i, tensor) || !check_list_shape(call, i, tensor)))
            return false;
    }
    return call->k <= sl_min(1 << 30, MOST_CLASSES / sl_max(1, call->rows)) ||
           sl_invalid(call->error,
                      "k is %" PRId64 "; it must be at most 2^30, and 2^40 over the rows", call->k);
}

int64_t sl_message_bytes(const sl_call *call, int64_t rows) {
    int64_t a_row = MOST_LINES * sl_real_size(call) + call->k * (int64_t)sizeof(job_candidate);
    return sl_round_up(SUMMARY_BYTES + rows * a_row, 16);
}

int64_t sl_saved_bytes(const sl_call *call) {
    return SUMMARY_BYTES + call->rows * MOST_LINES * sl_real_size(call);
}

size_t shardloss_saved_size(int64_t rows) {
    size_t a_row = MOST_LINES * sizeof(double);
    return rows < 0 || (size_t)rows > SIZE_MAX / 2 / a_row ? 0 : SUMMARY_BYTES + rows * a_row;
}

/* A step that uses a buffer is the one to say that it is missing. */
static bool check_buffer(sl_call *call, const DLTensor *given, const char *name, int64_t needed,
                         sl_tensor *tensor) {
    if (!given || call->measures)
        return true;
    if (!sl_tensor_read(&call->context->device, given, name, tensor, call->error))
        return false;
    int64_t bytes = tensor->elements * tensor->element_bytes;
    if (tensor->low != 0 || tensor->high != bytes || tensor->address % 16)
        return sl_invalid(call->error, "%s: it must be packed, and aligned to 16 bytes", name);
    return bytes >= needed ||
           sl_invalid(call->error, "%s: %" PRId64 " bytes, but %" PRId64 " are needed", name, bytes,
                      needed);
}

/* A blocking call's saved records are in host memory of any alignment. */
static bool check_saved_on_host(sl_call *call) {
    const sl_request *request = &call->request;
    const void *memory = request->from_saved ? request->saved : call->results.saved;
    size_t bytes = request->from_saved ? request->saved_size : call->results.saved_size;
    size_t needed = shardloss_saved_size(call->rows);
    if (memory)
        call->small[SL_SAVED] = (sl_tensor){.name = "saved", .host = (char *)memory};
    return !memory || (needed && bytes >= needed) ||
           sl_invalid(call->error, "saved: %zu bytes, but %" PRId64 " rows need %zu", bytes,
                      call->rows, needed);
}

static bool check_buffers(sl_call *call) {
    const shardloss_steps *steps = &call->steps;
    int64_t message = sl_message_bytes(call, call->rows);
    if (!sl_is_queued(call))
        return check_saved_on_host(call);
    if (call->request.from_saved && !steps->saved && !call->measures)
        return sl_invalid(call->error, "the steps have no saved");
    bool uses_messages = call->request.is_step && !call->request.from_saved;
    return check_buffer(call, steps->workspace, "workspace", 0, &call->given_workspace) &&
           check_buffer(call, steps->saved, "saved", sl_saved_bytes(call),
                        &call->small[SL_SAVED]) &&
           (!uses_messages ||
            (check_buffer(call, steps->message, "message", message, &call->small[SL_MESSAGE]) &&
             check_buffer(call, steps->messages, "messages", message * sl_ranks(call),
                          &call->small[SL_MESSAGES])));
}

/* Nothing that is written may overlap another tensor. The exceptions: an output may be the very
 * view that it is made from, and a rank's message may be part of all ranks' messages. */
static bool check_overlaps(const sl_call *call) {
    enum { WORKSPACE = SL_SMALL_TENSORS, FIRST_VIEW, ALL = FIRST_VIEW + VIEWS };
    const sl_tensor *tensors[ALL];
    int numbers[ALL], count = 0;
    for (int i = 0; i < (call->request.by_tiles ? FIRST_VIEW : ALL); i++) {
        tensors[count] = i < WORKSPACE    ? &call->small[i]
                         : i == WORKSPACE ? &call->given_workspace
                                          : &call->views[i - FIRST_VIEW];
        numbers[count] = i;
        count += tensors[count]->elements > 0;
    }
    for (int a = 0; a < count; a++) {
        int written = numbers[a];
        bool is_view = written == FIRST_VIEW + VIEW_OUTPUT;
        if (!is_view && (written < LIST_ROW_LOSS || written == SL_MESSAGES || written > WORKSPACE))
            continue;
        if (!sl_tensor_check_writable(tensors[a], call->error))
            return false;
        for (int b = 0; b < count; b++) {
            bool is_source = is_view ? numbers[b] >= FIRST_VIEW
                                     : written <= LIST_ARGMAX && numbers[b] < LIST_ROW_LOSS &&
                                           numbers[b] != LIST_CLASS_WEIGHTS;
            if (a == b || (written == SL_MESSAGE && numbers[b] == SL_MESSAGES) ||
                !sl_may_overlap(tensors[a], tensors[b]) ||
                (is_source && sl_same_view(tensors[a], tensors[b])))
                continue;
            return sl_invalid(call->error, "%s overlaps %s%s", tensors[a]->name, tensors[b]->name,
                              is_source ? " without being the same view" : "");
        }
    }
    return true;
}

bool sl_check_request(sl_call *call, shardloss_context *context, const sl_request *request) {
    *call = (sl_call){.context = context,
                      .error = &context->error,
                      .request = *request,
                      .problem = SHARDLOSS_PROBLEM_INIT,
                      .upstream = SHARDLOSS_UPSTREAM_INIT,
                      .results = SHARDLOSS_RESULTS_INIT,
                      .steps = SHARDLOSS_STEPS_INIT,
                      .waits = true,
                      .measures = request->measures};
    if (sl_failed(call))
        return false;
    call->memory = sl_loss_memory_of(context);
    if (!call->memory || !read_structs(call) || !check_logits(call) || !check_other_views(call) ||
        !check_lists(call) || !sl_check_options(call) || !check_buffers(call) ||
        !check_overlaps(call))
        return false;
    call->features = sl_features_of(call);
    /* A blocking call makes the gradient of labels straight from a softmax. */
    bool needs_sums = !sl_has(call, FEATURE_FROM_OUTPUT) || sl_is_queued(call) ||
                      sl_has(call, FEATURE_DENSE | FEATURE_PRODUCT);
    call->scans = needs_sums && !request->from_saved;
    return true;
}

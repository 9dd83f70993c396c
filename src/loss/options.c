#include "src/loss/options.h"

#include <float.h>
#include <inttypes.h>

/* Kernels may hold these as f32. */
static bool check_positive(double value, const char *name, sl_error *error) {
    return (value >= FLT_MIN && value <= FLT_MAX) ||
           sl_invalid(error, "%s is %g; it must be positive and finite", name, value);
}

static bool check_not_negative(double value, const char *name, sl_error *error) {
    return (value >= 0 && value < INFINITY) ||
           sl_invalid(error, "%s is %g; it must be finite and not negative", name, value);
}

static bool check_values(const shardloss_problem *problem, sl_error *error) {
    if (!(problem->label_smoothing >= 0 && problem->label_smoothing <= 1))
        return sl_invalid(error, "label_smoothing is %g; it must be in [0, 1]",
                          problem->label_smoothing);
    if ((unsigned)problem->reduction > SHARDLOSS_SUM ||
        (unsigned)problem->divergence > SHARDLOSS_REVERSE_KL ||
        (unsigned)problem->content > SHARDLOSS_LOG_SOFTMAX)
        return sl_invalid(error,
                          "the reduction, divergence or content is none of its enum's values");
    if (problem->start < SHARDLOSS_RANK_ORDER || problem->start > SL_MOST_CLASSES ||
        problem->vocab_size < 0 || problem->vocab_size > SL_MOST_CLASSES)
        return sl_invalid(error,
                          "start %" PRId64 " and vocab_size %" PRId64 " must be in [0, 2^40]",
                          problem->start, problem->vocab_size);
    return check_positive(problem->logit_scale, "logit_scale", error) &&
           (problem->softcap == 0 || check_positive(problem->softcap, "softcap", error)) &&
           check_positive(problem->temperature, "temperature", error) &&
           check_not_negative(problem->z_loss, "z_loss", error) &&
           check_not_negative(problem->denominator, "denominator", error);
}

static bool check_target(const sl_call *call) {
    const shardloss_problem *problem = &call->problem;
    bool weighs_classes = problem->label_smoothing > 0 || problem->class_weights;
    const char *fault = NULL;
    if (problem->teacher && (problem->soft_targets || weighs_classes))
        fault = "a teacher goes with neither soft targets, label smoothing nor class weights";
    else if (problem->label_weights &&
             (!problem->labels || problem->soft_targets || problem->teacher))
        fault = "label_weights needs labels, and neither soft targets nor a teacher";
    else if (weighs_classes && !problem->labels && !problem->soft_targets)
        fault = "label smoothing and class weights need labels or soft targets";
    else if (call->results.want_accuracy && !problem->labels)
        fault = "accuracy needs labels";
    else if (sl_is_softmax_backward(call) &&
             (problem->labels || problem->soft_targets || problem->teacher))
        fault = "the backward of a softmax or log-softmax takes no target";
    return !fault || sl_invalid(call->error, "%s", fault);
}

static bool check_content(const sl_call *call) {
    const shardloss_problem *problem = &call->problem;
    const char *fault = NULL;
    if (problem->content == SHARDLOSS_LOGITS)
        return true;
    if (call->request.operation != SL_BACKWARD && !sl_is_softmax_backward(call))
        fault = "only a backward call takes a softmax or log-softmax in place of the logits";
    else if (problem->softcap != 0 || problem->teacher || call->upstream.entropy)
        fault = "a softcap, a teacher and the entropy's gradient need the logits themselves";
    else if (call->request.operation == SL_BACKWARD && problem->z_loss > 0 && !call->request.saved)
        fault = "a z-loss needs the logits themselves, or the saved records";
    else if (call->request.operation == SL_SOFTMAX_BACKWARD &&
             problem->content != SHARDLOSS_SOFTMAX)
        fault = "the backward of a softmax takes the logits or the softmax";
    return !fault || sl_invalid(call->error, "%s", fault);
}

bool sl_check_options(sl_call *call) {
    const sl_request *request = &call->request;
    sl_error *error = call->error;
    call->problem = (shardloss_problem)SHARDLOSS_PROBLEM_INIT;
    call->upstream = (shardloss_upstream)SHARDLOSS_UPSTREAM_INIT;
    call->results = (shardloss_results)SHARDLOSS_RESULTS_INIT;
    call->emits = request->operation != SL_FORWARD;
    return sl_read_struct(&call->problem, sizeof call->problem, request->problem,
                          "shardloss_problem", error) &&
           sl_read_struct(&call->upstream, sizeof call->upstream, request->upstream,
                          "shardloss_upstream", error) &&
           sl_read_struct(&call->results, sizeof call->results, request->results,
                          "shardloss_results", error) &&
           check_values(&call->problem, error) && check_target(call) && check_content(call);
}

static int when(bool condition, int features) {
    return condition ? features : 0;
}

/* A forward call builds the gradient's variant too, which its backward call then finds. */
void sl_choose_features(sl_call *call) {
    static const int of_operation[] = {
        [SL_FORWARD] = FEATURE_TERMS,
        [SL_BACKWARD] = FEATURE_TERMS,
        [SL_LOSS_GRAD] = FEATURE_TERMS,
        [SL_SOFTMAX] = FEATURE_EMIT_SOFTMAX,
        [SL_LOG_SOFTMAX] = FEATURE_EMIT_LOG_SOFTMAX,
        [SL_SOFTMAX_BACKWARD] = FEATURE_PRODUCT,
        [SL_LOG_SOFTMAX_BACKWARD] = FEATURE_SOFT_TARGETS,
    };
    const shardloss_problem *problem = &call->problem;
    bool smooths = problem->label_smoothing > 0,
         reverse = problem->divergence == SHARDLOSS_REVERSE_KL;
    call->features =
        of_operation[call->request.operation] | when(problem->labels, FEATURE_LABELS) |
        when(smooths, FEATURE_SMOOTHING) | when(problem->soft_targets, FEATURE_SOFT_TARGETS) |
        when(problem->class_weights && (smooths || problem->soft_targets), FEATURE_CLASS_WEIGHTS) |
        when(problem->teacher, reverse ? FEATURE_REVERSE_KL : FEATURE_FORWARD_KL) |
        when(call->results.entropy || call->upstream.entropy, FEATURE_ENTROPY) |
        when(call->results.argmax || call->results.want_accuracy, FEATURE_ARGMAX) |
        when(problem->softcap > 0, FEATURE_SOFTCAP) |
        when(problem->content == SHARDLOSS_SOFTMAX, FEATURE_FROM_SOFTMAX) |
        when(problem->content == SHARDLOSS_LOG_SOFTMAX, FEATURE_FROM_LOG_SOFTMAX);
    call->scans = !call->request.saved && (!sl_has(call, FEATURE_FROM_OUTPUT) ||
                                           sl_has(call, FEATURE_DENSE | FEATURE_PRODUCT));
    double gain = problem->softcap > 0 ? problem->softcap : problem->logit_scale;
    call->gains = (record_gains){gain / problem->temperature, 1 / problem->temperature};
}

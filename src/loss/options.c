#include "src/loss/options.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>

/* Kernels multiply up to three of these in the logits' arithmetic, and must not leave its range. */
static bool check_factor(const sl_call *call, double value, const char *name) {
    double least = call->wide ? FLT_MIN : 1e-12, most = call->wide ? FLT_MAX : 1e12;
    return (value >= least && value <= most) ||
           sl_invalid(call->error, "%s is %g; it must be positive and finite, in [%g, %g]", name,
                      value, least, most);
}

static bool check_range(const sl_call *call, double value, const char *name, double most) {
    return (value >= 0 && value <= most) ||
           sl_invalid(call->error, "%s is %g; it must be in [0, %g]", name, value, most);
}

static bool has_margin(const shardloss_problem *problem) {
    return problem->margin[0] != 1 || problem->margin[1] != 0 || problem->margin[2] != 0;
}

static bool check_margin(const sl_call *call) {
    const double *m = call->problem.margin;
    return (m[0] > 0 && m[0] <= 1e3 && fabs(m[1]) <= 1e3 && fabs(m[2]) <= 1e3) ||
           sl_invalid(call->error,
                      "margin is (%g, %g, %g); each must be finite and at most 1000 in size, and "
                      "the first positive",
                      m[0], m[1], m[2]);
}

static bool check_values(const sl_call *call) {
    const shardloss_problem *problem = &call->problem;
    if ((unsigned)problem->reduction > SHARDLOSS_SUM ||
        (unsigned)problem->divergence > SHARDLOSS_JENSEN_SHANNON ||
        (unsigned)problem->content > SHARDLOSS_LOG_SOFTMAX)
        return sl_invalid(call->error,
                          "the reduction, divergence or content is none of its enum's values");
    if (problem->start < SHARDLOSS_RANK_ORDER || problem->start > MOST_CLASSES ||
        problem->vocab_size < 0 || problem->vocab_size > MOST_CLASSES)
        return sl_invalid(call->error,
                          "start %" PRId64 " and vocab_size %" PRId64 " must be in [0, 2^40]",
                          problem->start, problem->vocab_size);
    return check_range(call, problem->label_smoothing, "label_smoothing", 1) &&
           check_factor(call, problem->logit_scale, "logit_scale") &&
           (problem->softcap == 0 || check_factor(call, problem->softcap, "softcap")) &&
           check_factor(call, problem->temperature, "temperature") &&
           check_range(call, problem->z_loss, "z_loss", call->wide ? FLT_MAX : 1e12) &&
           check_range(call, problem->denominator, "denominator", DBL_MAX) &&
           check_range(call, problem->beta, "beta", 1) &&
           (problem->beta == 0 || check_factor(call, problem->beta, "beta")) && check_margin(call);
}

/* Options that cannot go together, or of which one would have no effect. */
static const char *conflict_in_target(const sl_call *call) {
    const shardloss_problem *p = &call->problem;
    const shardloss_problem defaults = SHARDLOSS_PROBLEM_INIT;
    bool weighs_classes = p->label_smoothing > 0 || p->class_weights;
    bool is_dense = p->soft_targets || p->teacher, has_target = is_dense || p->labels;
    if (p->teacher && (p->soft_targets || weighs_classes))
        return "a teacher goes with neither soft targets, label smoothing nor class weights";
    if (p->label_weights && (!p->labels || is_dense))
        return "label_weights needs labels, and neither soft targets nor a teacher";
    if (weighs_classes && !p->labels && !p->soft_targets)
        return "label smoothing and class weights need labels or soft targets";
    if (has_margin(p) && (!sl_has_one_label(call) || is_dense))
        return "a margin needs one label a row, with no label weights, soft targets or teacher";
    if (has_margin(p) && call->results.top_log_probs)
        return "the top classes' log-probabilities take no margin";
    if (p->denominator != 0 && p->reduction == SHARDLOSS_SUM)
        return "a denominator is for the mean, but the reduction is the sum";
    if (has_target && !p->teacher && p->divergence != defaults.divergence)
        return "a divergence needs a teacher";
    if (has_target && p->beta != defaults.beta && p->divergence != SHARDLOSS_JENSEN_SHANNON)
        return "beta is for the Jensen-Shannon divergence";
    if (is_dense && !p->labels && p->ignore_index != defaults.ignore_index)
        return "ignore_index needs labels that mark the rows";
    if (call->results.want_accuracy && !p->labels)
        return "accuracy needs labels";
    if ((call->results.log_probs || call->upstream.log_probs) && !sl_has_one_label(call))
        return "log_probs needs one label a row, with no label weights";
    if (has_target && sl_is_softmax_backward(call))
        return "the backward of a softmax or log-softmax takes no target";
    return has_target && call->request.is_topk ? "top-k takes no target" : NULL;
}

static const char *conflict_in_content(const sl_call *call) {
    const shardloss_problem *p = &call->problem;
    const sl_request *request = &call->request;
    if (p->content == SHARDLOSS_LOGITS)
        return NULL;
    if (!sl_is_softmax_backward(call) &&
        !(request->is_backward && request->kind == SHARDLOSS_EMIT_GRADIENT))
        return "only a backward call takes a softmax or log-softmax in place of the logits";
    if (p->softcap != 0 || has_margin(p) || p->teacher || call->upstream.entropy)
        return "a softcap, a margin, a teacher and the entropy's gradient need the logits "
               "themselves";
    for (int i = LIST_ROW_LOSS; i < LISTS; i++)
        if (call->small[i].name)
            return "results need the logits themselves";
    if (request->kind == SHARDLOSS_EMIT_GRADIENT && p->z_loss > 0 && !request->from_saved &&
        !request->measures)
        return "a z-loss needs the logits themselves, or the saved records";
    if (request->kind == SHARDLOSS_EMIT_SOFTMAX_GRADIENT && p->content != SHARDLOSS_SOFTMAX)
        return "the backward of a softmax takes the logits or the softmax";
    return NULL;
}

bool sl_check_options(const sl_call *call) {
    if (!check_values(call))
        return false;
    const char *conflict = conflict_in_target(call);
    conflict = conflict ? conflict : conflict_in_content(call);
    return !conflict || sl_invalid(call->error, "%s", conflict);
}

static int when(bool condition, int features) {
    return condition ? features : 0;
}

static int divergence_feature(const shardloss_problem *problem) {
    if (problem->divergence == SHARDLOSS_JENSEN_SHANNON)
        return problem->beta == 0   ? FEATURE_FORWARD_KL
               : problem->beta == 1 ? FEATURE_REVERSE_KL
                                    : FEATURE_JENSEN_SHANNON;
    return problem->divergence == SHARDLOSS_REVERSE_KL ? FEATURE_REVERSE_KL : FEATURE_FORWARD_KL;
}

/* A forward call selects the gradient's variant too, which its backward call then finds. */
int sl_features_of(const sl_call *call) {
    static const int of_kind[] = {
        [SHARDLOSS_EMIT_GRADIENT] = FEATURE_LOSS,
        [SHARDLOSS_EMIT_SOFTMAX] = FEATURE_EMIT_SOFTMAX,
        [SHARDLOSS_EMIT_LOG_SOFTMAX] = FEATURE_EMIT_LOG_SOFTMAX,
        [SHARDLOSS_EMIT_SOFTMAX_GRADIENT] = FEATURE_PRODUCT,
        [SHARDLOSS_EMIT_LOG_SOFTMAX_GRADIENT] = FEATURE_SOFT_TARGETS,
    };
    const shardloss_problem *p = &call->problem;
    bool smooths = p->label_smoothing > 0, one_label = sl_has_one_label(call);
    return of_kind[call->request.kind] | when(one_label, FEATURE_ONE_LABEL) |
           when(sl_labels_are_target(call) && !one_label, FEATURE_MANY_LABELS) |
           when(smooths, FEATURE_SMOOTHING) | when(p->soft_targets, FEATURE_SOFT_TARGETS) |
           when(p->class_weights && (smooths || p->soft_targets), FEATURE_CLASS_WEIGHTS) |
           when(p->teacher, divergence_feature(p)) |
           when(call->results.entropy || call->upstream.entropy, FEATURE_ENTROPY) |
           when(call->results.argmax || call->results.want_accuracy, FEATURE_ARGMAX) |
           when(p->softcap > 0, FEATURE_SOFTCAP) | when(has_margin(p), FEATURE_MARGIN) |
           when(p->row_temperatures, FEATURE_ROW_TEMPERATURE) |
           when(p->content == SHARDLOSS_SOFTMAX, FEATURE_FROM_SOFTMAX) |
           when(p->content == SHARDLOSS_LOG_SOFTMAX, FEATURE_FROM_LOG_SOFTMAX);
}

double sl_smoothing_of(const sl_call *call) {
    double classes = (double)call->vocabulary;
    bool spares = call->problem.smoothing_spares_label && classes > 1;
    return call->problem.label_smoothing * (spares ? classes / (classes - 1) : 1);
}

sl_constants sl_constants_of(const sl_call *call) {
    const shardloss_problem *p = &call->problem;
    double smoothing = sl_smoothing_of(call);
    return (sl_constants){{
        [CONSTANT_GAIN] = (p->softcap > 0 ? p->softcap : p->logit_scale) / p->temperature,
        [CONSTANT_TEACHER_GAIN] = 1 / p->temperature,
        [CONSTANT_CHAIN] = p->logit_scale / p->temperature,
        [CONSTANT_CAP_SCALE] = p->softcap > 0 ? p->logit_scale / p->softcap : 0,
        [CONSTANT_UNIFORM] = smoothing / (double)sl_max(1, call->vocabulary),
        [CONSTANT_SOFT] = 1 - smoothing,
        [CONSTANT_TEACHER_SHARE] = sl_has(call, FEATURE_JENSEN_SHANNON) ? p->beta : 0,
        [CONSTANT_STUDENT_SHARE] = sl_has(call, FEATURE_JENSEN_SHANNON) ? 1 - p->beta : 0,
        [CONSTANT_ANGLE_FACTOR] = p->margin[0],
        [CONSTANT_ANGLE_MARGIN] = p->margin[1],
        [CONSTANT_COSINE_MARGIN] = p->margin[2],
    }};
}

/* A call's options: which values and combinations are allowed, and what they mean to the kernels.
 */
#ifndef SL_OPTIONS_H
#define SL_OPTIONS_H

#include "src/loss/call.h"

static inline bool sl_is_softmax_backward(const sl_call *call) {
    return call->request.kind == SHARDLOSS_EMIT_SOFTMAX_GRADIENT ||
           call->request.kind == SHARDLOSS_EMIT_LOG_SOFTMAX_GRADIENT;
}

static inline bool sl_has_one_label(const sl_call *call) {
    return call->labels_a_row == 1 && !call->problem.label_weights &&
           !call->request.labels_only_mark;
}

static inline bool sl_labels_are_target(const sl_call *call) {
    const shardloss_problem *p = &call->problem;
    return p->labels && !p->soft_targets && !p->teacher && !call->request.labels_only_mark;
}

/* These two need the logits' type and the labels' shape. */
bool sl_check_options(const sl_call *call);
int sl_features_of(const sl_call *call);

/* These two need the vocabulary's size. */
typedef struct sl_constants {
    double values[CONSTANTS];
} sl_constants;

double sl_smoothing_of(const sl_call *call);
sl_constants sl_constants_of(const sl_call *call);

#endif

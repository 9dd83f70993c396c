/* A call's options: which values and combinations are allowed, and the features they select. */
#ifndef SL_OPTIONS_H
#define SL_OPTIONS_H

#include "src/loss/call.h"

/* A class must split into two exact floats. */
#define SL_MOST_CLASSES (INT64_C(1) << 40)

static inline bool sl_is_softmax_backward(const sl_call *call) {
    return call->request.operation == SL_SOFTMAX_BACKWARD ||
           call->request.operation == SL_LOG_SOFTMAX_BACKWARD;
}

/* Copies the request's structs into the call, and checks them. */
bool sl_check_options(sl_call *call);

void sl_choose_features(sl_call *call);

#endif

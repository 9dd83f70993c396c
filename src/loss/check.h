/* Check: everything that one rank can tell about a call by itself. */
#ifndef SL_CHECK_H
#define SL_CHECK_H

#include "src/loss/call.h"

/* The request's options and tensors. Reads the small inputs into lists, and picks the features. */
bool sl_check_request(sl_call *call);

/* What depends on the shard's place, which is set by now: labels and class weights. Sets the
 * results' count and denominator. */
bool sl_check_targets(sl_call *call);

/* Whether the first `axes` axes of `tensor` number the call's rows. */
bool sl_is_per_row(const sl_call *call, const sl_tensor *tensor, int axes);

/* The type and memory of an output that the host writes. */
bool sl_check_list_output(const sl_call *call, const sl_tensor *output, bool integers);

/* The options that shape the records, hashed. */
uint64_t sl_scan_options_hash(const sl_call *call);

/* What the ranks must have in common. */
void sl_state_call(const sl_call *call, sl_agreement *agreement);

#endif

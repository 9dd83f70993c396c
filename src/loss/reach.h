/* Putting a call's tensors where its kernels can use them.
 *
 * A small tensor that is out of the device's reach, or whose rows are not evenly spaced, has a copy
 * in the workspace. A view that is out of reach has a *mirror*, which holds as many of its rows at
 * a time as a buffer can. */
#ifndef SL_REACH_H
#define SL_REACH_H

#include "src/loss/call.h"

bool sl_needs_copy(const sl_call *call, int which);

/* Of the tensor, or else of its copy. */
sl_place sl_small_place(const sl_call *call, int which);

/* The same as a kernel takes a list. */
job_list sl_list_of(const sl_call *call, int which, sl_memory *buffer);

/* Fill the copies of the small tensors in [first, end), and write them back. */
bool sl_copy_in(sl_call *call, int first, int end);
bool sl_copy_out(sl_call *call, int first, int end);

static inline bool sl_is_mirrored(const sl_call *call, int view) {
    return !sl_in_reach(&call->context->device, &call->views[view]);
}

bool sl_reserve_mirrors(sl_call *call);

/* Loads the mirrors with the rows around `row`. They start at call->mirrored_row. */
bool sl_load_mirrors(sl_call *call, int64_t row);
sl_place sl_mirror_place(const sl_call *call, int view);

/* Copies rows of the output's mirror to the caller. */
bool sl_return_output(sl_call *call, int64_t first_row, int64_t rows);

#endif

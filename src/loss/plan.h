/* Fitting a checked call to the device: its tiles, its walk, its workspace and its kernels. */
#ifndef SL_PLAN_H
#define SL_PLAN_H

#include "src/loss/call.h"

/* Places the shard, and takes all that the call will need, so that nothing is left to fail but the
 * device itself. It sets tile_rows to the most that there is room for. */
bool sl_plan_call(sl_call *call);

/* Whether one launch scans and emits. */
bool sl_is_fused(const sl_call *call);

/* As the row kernels take a number: f64 where the device has it. */
job_int sl_bits_of_wide(const sl_call *call, double value);

#endif

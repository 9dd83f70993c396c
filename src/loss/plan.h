/* Fitting a checked call to the device: its kernel, its tensors, and how its work is cut. */
#ifndef SL_PLAN_H
#define SL_PLAN_H

#include "src/loss/call.h"

/* Takes all that the call will need, so that nothing is left to fail but the device itself. */
bool sl_plan_call(sl_call *call);

/* The rows a tile that suit this rank. */
int64_t sl_tile_rows_wanted(const sl_call *call);

/* Groups for a launch over `rows` rows in `parts` parts. */
int64_t sl_plan_groups(const sl_call *call, int64_t rows, int64_t parts);

/* Builds `program` with the options that describe the call's types, features and layout. */
bool sl_plan_kernel(const sl_call *call, const sl_program *program, bool across,
                    sl_kernel **kernel);

/* Copies the output to the host, if it was written to a mirror. */
bool sl_return_output(sl_call *call);

void sl_plan_release(sl_plan *plan);

#endif

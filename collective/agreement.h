/* Messages that make ranks succeed or fail together.
 *
 * Each takes this rank's error, which may be set: a rank that has failed still takes part. If any
 * rank has, all are left with the lowest such rank's error, and return false. */
#ifndef SL_AGREEMENT_H
#define SL_AGREEMENT_H

#include "collective/group.h"

/* False, with the fault's message, unless it is FAULT_NONE. This one sends nothing. */
bool sl_report_fault(const job_fault *fault, sl_error *error);

/* How many rows' records the first message can carry, and how many any other. Neither depends on
 * the features, so that no option adds a message. */
int64_t sl_first_message_rows(const sl_group *group, bool wide);
int64_t sl_message_rows(const sl_group *group, bool wide);

/* A call's first message. Its size is fixed for the group's life, so it is safe whatever the ranks
 * disagree on. Merges `agreement`, and `records` unless that is NULL, in place. If it succeeds with
 * common.unplaced set, shards are still to be placed, and nothing that depends on them has
 * been checked or merged. */
bool sl_agree(sl_group *group, sl_agreement *agreement, const sl_records *records, sl_error *error);

/* A later message: the allreduce of one tile's records, in place. */
bool sl_combine_start(sl_group *group, const sl_records *records, sl_error *error);
bool sl_combine_wait(sl_group *group, const sl_records *records, sl_error *error);

/* A later message that only shares failures. */
bool sl_share_failure(sl_group *group, sl_error *error);

#endif

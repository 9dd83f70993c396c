/* The options that define the loss, for every subcommand that computes one. */
#ifndef JOBS_CLI_LOSS_OPTIONS_H
#define JOBS_CLI_LOSS_OPTIONS_H

#include "cli/options.h"

/* Adds options that set the fields of `problem`, and name the file of its class weights. Without
 * `any_target`, it adds only those for a mean over one label a row. */
void add_loss_options(struct option_table *table, shardloss_problem *problem,
                      const char **class_weights, bool any_target);

#endif

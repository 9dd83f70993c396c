/* The subcommands. Each runs on every rank, with its own name in argv[0]. */
#ifndef JOBS_CLI_COMMANDS_H
#define JOBS_CLI_COMMANDS_H

#include "cli/job.h"

bool bench_command(struct job *job, int argc, char **argv);
bool loss_command(struct job *job, int argc, char **argv);
bool train_command(struct job *job, int argc, char **argv);
bool info_command(struct job *job, int argc, char **argv);

#endif

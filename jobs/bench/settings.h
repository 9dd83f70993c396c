/* What the command line asks of the benchmark. */
#ifndef JOBS_BENCH_SETTINGS_H
#define JOBS_BENCH_SETTINGS_H

#include "bench/list.h"
#include "cli/job.h"

enum target { TARGET_LABELS, TARGET_SOFT, TARGET_TEACHER };
enum memory { MEMORY_AUTO, MEMORY_HOST, MEMORY_DEVICE };
enum scaling { SCALING_STRONG, SCALING_WEAK };
enum format { FORMAT_TEXT, FORMAT_CSV, FORMAT_JSON };

struct bench_settings {
    /* The sweep. `ops` indexes bench_ops, and `dtypes` bench_dtypes. */
    struct list ops, dtypes, rows, vocabs, ranks, scalings;
    int64_t warmup, iterations, seed;
    enum format format;
    char options[1024]; /* those below that were given, as a command line */

    /* The tensors. */
    enum memory memory;
    bool separate;
    int64_t inner; /* rows that follow the class axis: 1 if it is last; 0 stands for all */
    int64_t row_padding;
    int64_t hidden; /* features a row, for the op linear */
    double ignored, masked, spread;

    /* The loss. `problem` holds the options that are plain numbers. */
    shardloss_problem problem;
    enum target target;
    int64_t labels_per_row, top_k, heads;
    bool class_weights, row_weights, entropy, log_probs, lse, accuracy, from_output;
};

static inline bool has_margin(const shardloss_problem *problem) {
    return problem->margin[0] != 1 || problem->margin[1] != 0 || problem->margin[2] != 0;
}

/* Whether the loss has no option but its reduction, the logits' scales and ignored rows. */
bool settings_are_plain(const struct bench_settings *settings);

extern const DLDataType bench_dtypes[];

/* Collective over the job. */
bool settings_parse(struct job *job, int argc, char **argv, struct bench_settings *settings);

#endif

/* What the host tells `prepare` and `finish`, the kernels that work on rows. Both sides compile
 * this, after agreement.h. */
#ifndef SL_ROWS_H
#define SL_ROWS_H

/* A *list* is one of a call's small tensors. */
enum {
    LIST_LABELS,
    LIST_LABEL_WEIGHTS,
    LIST_CLASS_WEIGHTS,
    LIST_ROW_WEIGHTS,
    LIST_ROW_TEMPERATURES,
    LIST_OF_ROW_LOSS, /* upstream gradients, in the order of their tables */
    LIST_OF_LOG_PROBS,
    LIST_OF_ENTROPY,
    LIST_OF_LSE,
    LIST_OF_REDUCED_LOSS,
    LIST_ROW_LOSS, /* results */
    LIST_ROW_Z_LOSS,
    LIST_LOG_PROBS,
    LIST_ENTROPY,
    LIST_LSE,
    LIST_ARGMAX,
    LIST_REDUCED_LOSS,
    LIST_TOTALS,
    LIST_TOP_CLASSES,
    LIST_TOP_LOG_PROBS,
    LISTS
};

enum {
    TARGET_LISTS = LIST_OF_ROW_LOSS,
    UPSTREAM_LISTS = LIST_ROW_LOSS - LIST_OF_ROW_LOSS,
    RESULT_LISTS = LISTS - LIST_ROW_LOSS
};

/* A list's type is its kind plus its elements' bytes, or 0 if there is no such list. */
enum { KIND_SIGNED = 16, KIND_UNSIGNED = 32, KIND_FLOAT = 64, KIND_BFLOAT = 128 };

typedef struct {
    job_int type;
    job_int offset, row_stride, entry_stride; /* in bytes */
} job_list;

/* What both kernels take. Numbers are the bits of a `wide`. */
typedef struct {
    job_list lists[TARGET_LISTS];
    job_int features;
    job_int rows, labels_a_row;
    job_int ignore_index, vocabulary;
    job_int label_share; /* of the target: 0 where labels only mark rows */
    job_int z_loss;
    job_int is_mean;
    job_int rank, ranks;
    job_int waits;     /* the host does, so a fault is not kept for shardloss_check */
    job_int concludes; /* one group does all the rows' work, or has none, and then sums it up */
    /* Offsets in the workspace. */
    job_int verdict, tallies;
    job_int order; /* longs: the caller's number of each row; or ABSENT */
} job_batch;

/* Sums over rows are made in blocks that only the row count decides, and so have the same bits on
 * ranks with different numbers of threads. */
enum { BLOCK_ROWS = 1024, MOST_BLOCKS = 256, TALLY_BYTES = 48 };

INLINE job_int blocks_of(job_int rows) {
    job_int blocks = (rows + BLOCK_ROWS - 1) / BLOCK_ROWS;
    return blocks < 1 ? 1 : blocks > MOST_BLOCKS ? (job_int)MOST_BLOCKS : blocks;
}

/* What the host knows of the call, for its job_summary. */
typedef struct {
    job_word same[SAMES];
    job_word cover, fingerprint;
    job_int unplaced;
    job_fault fault;
    job_place place;
} job_statement;

/* Buffers: the workspace, a job_summary that keeps the first unchecked fault, the targets' lists,
 * the upstream ones, a message that the summary is to head, and saved records that must fit the
 * call. */
typedef struct {
    job_batch batch;
    job_list upstream[UPSTREAM_LISTS];
    job_statement statement;
    job_tables tables;
    job_int start, count;
    job_int of_loss, denominator; /* the caller's, as the bits of a `wide` */
    job_int message, saved;       /* offsets, or ABSENT */
    job_int fills;                /* 0: it only concludes */
    job_int clears_unchecked;
} prepare_job;

enum {
    FINISH_JUDGE = 1,  /* the summaries that head the messages */
    FINISH_MERGE = 2,  /* the sets of records */
    FINISH_RANK = 4,   /* the sets of candidates */
    FINISH_REPORT = 8, /* every row's results */
};

/* Buffers: the workspace, the unchecked fault, the targets' lists, the results' lists, the sets,
 * and the whole records. */
typedef struct {
    job_batch batch;
    job_list results[RESULT_LISTS];
    job_int tasks;
    job_int first_row, rows; /* the tile */
    job_int constants[CONSTANTS];
    job_int sets, heads; /* how many; the offset of the first message */
    job_records from, whole;
    job_int saved;         /* where the verdict goes in the buffer of `whole` */
    job_int k, candidates; /* the offset of the first set's; they are from.set_stride apart */
} finish_job;

#endif

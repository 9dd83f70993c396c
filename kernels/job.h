/* What the host tells a walker: a kernel that moves through the logits. Both compile this. */
#ifndef SL_JOB_H
#define SL_JOB_H

typedef long job_int;
typedef unsigned long job_word;

/* Storage types, for TYPE (logits and output) and OTHER_TYPE. */
#define TYPE_F32 0
#define TYPE_BF16 1
#define TYPE_F16 2
#define TYPE_F64 3

/* A walker's FEATURES are fixed when it is built, so one that is off costs nothing. */
#define FEATURE_LOSS 0x1           /* rows have upstream gradients, and may be ignored */
#define FEATURE_ONE_LABEL 0x2      /* a row has one entry, of mass 1 */
#define FEATURE_MANY_LABELS 0x4    /* it has any number, each with a mass */
#define FEATURE_SMOOTHING 0x8      /* the target has a uniform part */
#define FEATURE_SOFT_TARGETS 0x10  /* it has a part in the other tensor */
#define FEATURE_CLASS_WEIGHTS 0x20 /* those parts are weighted */
#define FEATURE_FORWARD_KL 0x40    /* with these three, the other tensor is a teacher */
#define FEATURE_REVERSE_KL 0x80
#define FEATURE_JENSEN_SHANNON 0x100
#define FEATURE_SECOND_ROUND 0x200 /* a scan starts from the first round's whole records */
#define FEATURE_PRODUCT 0x400      /* the other tensor is the softmax's gradient */
#define FEATURE_ENTROPY 0x800
#define FEATURE_ARGMAX 0x1000
#define FEATURE_SOFTCAP 0x2000
#define FEATURE_MARGIN 0x4000
#define FEATURE_ROW_TEMPERATURE 0x8000
#define FEATURE_FROM_SOFTMAX 0x10000 /* with these two, the input is an earlier output */
#define FEATURE_FROM_LOG_SOFTMAX 0x20000
#define FEATURE_EMIT_SOFTMAX 0x40000 /* with neither of these two, emit writes a gradient */
#define FEATURE_EMIT_LOG_SOFTMAX 0x80000

#define FEATURE_LABELS (FEATURE_ONE_LABEL | FEATURE_MANY_LABELS)
#define FEATURE_DENSE (FEATURE_SMOOTHING | FEATURE_SOFT_TARGETS)
#define FEATURE_TEACHER (FEATURE_FORWARD_KL | FEATURE_REVERSE_KL | FEATURE_JENSEN_SHANNON)
#define FEATURE_OTHER (FEATURE_SOFT_TARGETS | FEATURE_TEACHER | FEATURE_PRODUCT)
#define FEATURE_FROM_OUTPUT (FEATURE_FROM_SOFTMAX | FEATURE_FROM_LOG_SOFTMAX)
#define FEATURE_EMIT_OUTPUT (FEATURE_EMIT_SOFTMAX | FEATURE_EMIT_LOG_SOFTMAX)

/* The formula's constants. With x a logit, u = tanh(CAP_SCALE * x) under a softcap, or else x. */
enum {
    CONSTANT_GAIN, /* z = gain * u */
    CONSTANT_TEACHER_GAIN,
    CONSTANT_CHAIN, /* dz/dx, but for the slopes of the softcap and the margin */
    CONSTANT_CAP_SCALE,
    CONSTANT_UNIFORM, /* the dense target is class weight * (uniform + soft * soft target) */
    CONSTANT_SOFT,
    CONSTANT_TEACHER_SHARE, /* of Jensen-Shannon's mixture */
    CONSTANT_STUDENT_SHARE,
    CONSTANT_ANGLE_FACTOR, /* the margin's three */
    CONSTANT_ANGLE_MARGIN,
    CONSTANT_COSINE_MARGIN,
    CONSTANTS
};

/* The tables that `prepare` makes for the walkers. Each has a real for every row. */
enum {
    TABLE_ACTIVE,     /* 0 for an ignored row, or else 1 */
    TABLE_WEIGHT,     /* the row's */
    TABLE_LABEL_MASS, /* what its labels add to the target, over all shards */
    TABLE_Z_WEIGHT,   /* the factor of lse^2 in its loss, before the row's weight */
    TABLE_COLDNESS,   /* 1 over its own temperature */
    TABLE_OF_LOSS,    /* upstream gradients */
    TABLE_OF_LOG_PROB,
    TABLE_OF_ENTROPY,
    TABLE_OF_LSE,
    TABLES
};

#define ABSENT (-1) /* as an offset: there is no such thing, or every row has the default */

/* Byte offsets in the workspace, of the launch's first row. An *entry* is a slot for one of a row's
 * distinct labels. */
typedef struct {
    job_int rows[TABLES];
    job_int entries;       /* a row */
    job_int classes;       /* [row][entry] longs: a class within the shard, or -1 */
    job_int masses;        /* [row][entry] reals, with FEATURE_MANY_LABELS */
    job_int held;          /* [row][entry] reals, for a walker's own use */
    job_int class_weights; /* a real for each of the shard's classes */
} job_tables;

/* Sets of records, in bytes. A set has a line for each field that the features use, and a line has
 * a real for each row. */
typedef struct {
    job_int offset; /* of the launch's first row */
    job_int line_stride, set_stride;
} job_records;

enum { MOST_LINES = 12 }; /* the fields that one call can use */

/* One of a row's largest logits. `select` leaves k a row, best first, and the lowest class first
 * among equals. Reals are stored as their bits. */
typedef struct {
    job_int logit;
    job_int value; /* the logit's u */
    job_int index; /* its class in the vocabulary, or NO_CLASS where the shard has too few */
} job_candidate;

#define NO_CLASS 0x7fffffffffffffffL

enum { PHASE_SCAN = 1, PHASE_EMIT = 2 };

/* An output that is too large for the cache is streamed, unless it was just read. */
enum { STREAM_NOTHING, STREAM_ZEROS, STREAM_ALL };

enum { VIEW_LOGITS, VIEW_OTHER, VIEW_OUTPUT, VIEWS };

#define MOST_ROW_AXES 16

/* The cpu walker transposes rows of up to this many contiguous classes. */
#define STRIP_CLASSES 256

/* Row axes are listed from the innermost. */
typedef struct {
    job_int offset;       /* in bytes, of the batch's first element */
    job_int class_stride; /* in elements, like the next */
    job_int row_strides[MOST_ROW_AXES];
} job_view;

/* A walker takes this, then these buffers: the three views, the workspace, the records, and the
 * first round's records. With both phases, a row has one part. */
typedef struct {
    job_int phases;
    job_int first_row, rows;    /* the tile, among the views' rows */
    job_int start;              /* the shard's first class */
    job_int count, width;       /* its classes, without and with padding */
    job_int parts, part_length; /* a row is cut into these, and scan leaves a set for each */
    job_int team;               /* the walker's own measure of how rows share a group */
    job_int stream;
    job_int scratch, scratch_stride; /* the walker's own workspace: each group's, if it has any */
    job_int rows_ahead; /* from a row that is emitted to one that is scanned next, or 0 */
    job_int k;          /* for `select`, which writes [row][k] candidates in place of the records */
    job_int verdict;    /* the offset of a job_summary in the workspace */
    job_tables tables;
    job_records records, first_round;
    job_int constants[CONSTANTS]; /* each the bits of a real */
    job_int row_axes;
    job_int row_shape[MOST_ROW_AXES];
    job_view views[VIEWS];
} job;

enum { WALKER_BUFFERS = VIEWS + 3 };

#endif

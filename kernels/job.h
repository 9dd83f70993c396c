/* What the host tells the row kernels. The kernels and the host both compile this. */
#ifndef SL_JOB_H
#define SL_JOB_H

#ifdef __OPENCL_VERSION__
typedef long job_int;
#else
#include <stdint.h>
typedef int64_t job_int;
#endif

/* Storage types, for TYPE (logits and output) and OTHER_TYPE. */
#define TYPE_F32 0
#define TYPE_BF16 1
#define TYPE_F16 2
#define TYPE_F64 3

/* FEATURES is fixed when a kernel is built, so one that is off costs nothing. */
#define FEATURE_TERMS 0x1          /* rows have terms, and may be ignored */
#define FEATURE_LABELS 0x2         /* rows have entries */
#define FEATURE_SMOOTHING 0x4      /* q has a uniform part */
#define FEATURE_SOFT_TARGETS 0x8   /* q has a part in the other tensor */
#define FEATURE_CLASS_WEIGHTS 0x10 /* those parts are weighted */
#define FEATURE_FORWARD_KL 0x20    /* the other tensor is a teacher */
#define FEATURE_REVERSE_KL 0x40
#define FEATURE_PRODUCT 0x80 /* the other tensor is the softmax's gradient */
#define FEATURE_ENTROPY 0x100
#define FEATURE_ARGMAX 0x200
#define FEATURE_SOFTCAP 0x400
#define FEATURE_FROM_SOFTMAX 0x800 /* the input is an earlier output */
#define FEATURE_FROM_LOG_SOFTMAX 0x1000
#define FEATURE_EMIT_SOFTMAX 0x2000 /* with neither of these, emit writes the gradient */
#define FEATURE_EMIT_LOG_SOFTMAX 0x4000

#define FEATURE_DENSE (FEATURE_SMOOTHING | FEATURE_SOFT_TARGETS)
#define FEATURE_TEACHER (FEATURE_FORWARD_KL | FEATURE_REVERSE_KL)
#define FEATURE_OTHER (FEATURE_SOFT_TARGETS | FEATURE_TEACHER | FEATURE_PRODUCT)
#define FEATURE_FROM_OUTPUT (FEATURE_FROM_SOFTMAX | FEATURE_FROM_LOG_SOFTMAX)
#define FEATURE_EMIT_OUTPUT (FEATURE_EMIT_SOFTMAX | FEATURE_EMIT_LOG_SOFTMAX)

/* What one launch does with each row. Without a scan, it merges the records in the workspace. */
enum { PHASE_SCAN = 1, PHASE_KEEP = 2, PHASE_EMIT = 4 };

/* A row's terms. With p the softmax, q the dense target of mass Q, and H the entropy:
 *   dloss/dz = p * (SOFTMAX + LSE * lse) + TARGET * (Q * p - q, or dKL/dz) + ENTROPY * dH/dz,
 * less each entry's coefficient at its class. */
enum { TERM_ACTIVE, TERM_SOFTMAX, TERM_LSE, TERM_TARGET, TERM_ENTROPY, TERMS };

/* Along rows, the cpu shape can compute each exponential once. Scan then finds the max of the
 * shard's whole row first, and keeps the powers below it for emit: in place of the logits, or for
 * each row of the tile. Failing both, the workspace has a row for each thread, which emit fills
 * again. The bits are the same in all three. */
enum { POWERS_NOT_KEPT, POWERS_IN_PLACE, POWERS_BY_ROW, POWERS_BY_THREAD };
#define FEATURE_EMIT_READS_LOGITS (FEATURE_ENTROPY | FEATURE_REVERSE_KL | FEATURE_SOFTCAP)
#define FEATURE_WITHOUT_POWERS (FEATURE_FROM_OUTPUT | FEATURE_EMIT_LOG_SOFTMAX)

/* An entry is one of a row's distinct labels. Its class, within the shard, is kept apart. */
enum { ENTRY_WEIGHT, ENTRY_COEFFICIENT, ENTRY_OUTPUT, ENTRY_NUMBERS };

/* An output that is too large for the cache is streamed, unless it was just read. */
enum { STREAM_NOTHING, STREAM_ZEROS, STREAM_ALL };

enum { VIEW_LOGITS, VIEW_OTHER, VIEW_OUTPUT, VIEWS };

enum {
    NUMBER_GAIN, /* z = gain * u */
    NUMBER_TEACHER_GAIN,
    NUMBER_CHAIN,     /* dz/dx, but for the softcap's slope */
    NUMBER_CAP_SCALE, /* u = tanh(cap_scale * x) */
    NUMBER_UNIFORM,   /* q = class weight * (uniform + soft * soft target) */
    NUMBER_SOFT,
    NUMBER_NEGLIGIBLE, /* a d whose exponential is 0 */
    NUMBERS
};

#define MOST_ROW_AXES 16

/* Where classes are strided or few, a vector's lanes run across rows instead of along a row
 * (ACROSS), and a cpu work-item takes up to this many rows at a time. A wider panel reads longer
 * runs, and holds more of the cache between scan and emit. */
#define PANEL_ROWS 256

/* In elements. Row axes are listed from the innermost. */
typedef struct {
    job_int offset;
    job_int class_stride;
    job_int row_strides[MOST_ROW_AXES];
} job_view;

typedef struct {
    job_int phases;
    job_int first_row, rows; /* the tile */
    job_int start;           /* the shard's first class */
    job_int count, width;    /* its classes, without and with padding */
    job_int parts, part_length;
    job_int panel_rows;           /* up to PANEL_ROWS */
    job_int stored_parts;         /* records a row in the workspace */
    job_int entries;              /* a row */
    job_int stream;               /* which stores pass the cache by */
    job_int powers, powers_pitch; /* how they are kept, and the bytes of a row's */
    /* Byte offsets in the workspace: [row][entry] longs; then reals: [ENTRY_NUMBERS][row][entry],
     * [TERMS][row], [part][field][row], the shard's own [row] maxima, and the powers. */
    job_int classes_at, entries_at, terms_at, records_at, maxima_at, powers_at;
    job_int numbers[NUMBERS]; /* each the bits of a real */
    job_int row_axes;
    job_int row_shape[MOST_ROW_AXES];
    job_view views[VIEWS];
} job;

#endif

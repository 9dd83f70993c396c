/* What the host tells the kernels that work on a matrix row by row. Offsets are in bytes, and
 * strides in elements. */
#ifndef SL_MATRIX_JOBS_H
#define SL_MATRIX_JOBS_H

enum {
    MATRIX_ABSENT,
    MATRIX_F32,
    MATRIX_BF16,
    MATRIX_F16,
    /* The upper 16 bits of f32 numbers, whose lower 16 lie in a packed matrix, the *rest*. So a
     * 16-bit gradient holds half of its own f32 sum until that is complete. */
    MATRIX_SPLIT
};

typedef struct {
    long type, offset, row_stride, column_stride;
    long is_mapped; /* the job's row map says where its rows are */
} matrix_view;

enum { MOST_MAP_AXES = 31 };

/* Row r of a mapped matrix is row number `first + r` of a tensor, or with picks the one that
 * `picks[first + r]` names. A pick of -1 is read as zeros, and never written. */
typedef struct {
    long first, has_picks, picks_offset;
    long axes, lengths[MOST_MAP_AXES], strides[MOST_MAP_AXES];
} row_map;

/* to = from * row_factors * column_factors + plus, in f32, rounded once. */
enum {
    CONVERT_FROM,
    CONVERT_ROW_FACTORS,
    CONVERT_COLUMN_FACTORS,
    CONVERT_PLUS,
    CONVERT_TO,
    CONVERT_REST,
    CONVERT_MATRICES
};

typedef struct {
    long rows, columns;
    matrix_view views[CONVERT_MATRICES];
    row_map map;
    float fill; /* stands for an absent `from` */
    float unused;
} convert_job;

/* For each row x of `vectors`, the factor s = 1 / |x| that gives it length 1. With a gradient g,
 * it reads s and writes the multiple of x that leaves g at a right angle to x: -s^2 (x . g). */
enum { MEASURE_VECTORS, MEASURE_GRADIENT, MEASURE_FACTORS, MEASURE_MULTIPLES, MEASURE_MATRICES };

typedef struct {
    long rows, columns;
    matrix_view views[MEASURE_MATRICES];
} measure_job;

enum { ADAMW_PARAMETER, ADAMW_GRADIENT, ADAMW_FIRST, ADAMW_SECOND, ADAMW_MATRICES };

typedef struct {
    float keep; /* of the parameter, after the weight decay */
    float first_share, second_share, beta2;
    float step_size, second_gain; /* with the corrections of the moments' bias */
    float epsilon;
    float unused;
} adamw_factors;

typedef struct {
    long rows, columns;
    matrix_view views[ADAMW_MATRICES]; /* f32, with a column stride of 1 */
    row_map map;
    adamw_factors factors;
} adamw_job;

/* Offsets in the loss's workspace. */
typedef struct {
    long rows;
    long active; /* an f32 a row, which is 0 if it is ignored; negative: none is */
    long fault;  /* a long, which is 0 if there is none */
    long picks;
} live_job;

typedef struct {
    long count, offset, word;
} fill_job;

#endif

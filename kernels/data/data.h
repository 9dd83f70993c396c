/* What the host tells the kernels that move data. The kernels and the host both compile this.
 * Offsets and steps are in bytes. */
#ifndef SL_KERNELS_DATA_H
#define SL_KERNELS_DATA_H

#if defined(__OPENCL_VERSION__) || defined(__CUDACC__)
typedef long data_int;
#else
#include <stdint.h>
typedef int64_t data_int;
#endif

#define WIDEN_NONE 0
#define WIDEN_BF16 1
#define WIDEN_F16 2

/* `rows` runs of `width` elements, and how work-items share them. */
typedef struct {
    data_int rows, width;
    data_int size;      /* of a source element */
    data_int widen;     /* WIDEN_ */
    data_int streaming; /* cpu shape: stores bypass the caches */
    data_int lane_bits; /* gpu shape: 2^lane_bits work-items share a piece of a run, */
    data_int piece;     /* of this many elements */
} runs_job;

#define COPY_AXES 6

/* Axis 0 lies along a run. In a transposition it is contiguous in the target, axis 1 is in the
 * source, and the work is cut into blocks. */
typedef struct {
    runs_job runs;
    data_int from_offset, to_offset;
    data_int lengths[COPY_AXES], from_steps[COPY_AXES], to_steps[COPY_AXES];
    data_int block[2], blocks;
} copy_job;

/* The cpu shape's scratch memory, a work-item. */
#define SCRATCH_BYTES (320 * 1024)

/* A transposition's blocks. In the cpu shape, their lines come in multiples of BLOCK_LINES. */
#define BLOCK_LINES 32
#define BLOCK_GAP 64
#define JOINED_BYTES 1000 /* longer lines keep their gap even where they continue each other */
#define GPU_BLOCK 32

/* Heads in one launch. Each is a kernel argument, and those are limited and cost time. */
#define HEADS 32
#define NO_BAD_ROW 0x7fffffff
#define BATCH_ROWS 512 /* at most */

/* Where a multiplexed tensor lies in its buffer. A mirror holds only the rows of one launch, so its
 * `first_row_step` is 0; that of any other tensor is its `row_step`. */
typedef struct {
    data_int offset, row_step, step, first_row_step;
} head_place;

/* A multiplexing call's table. A head_place for each head follows, then an int for each row: the
 * head that it chose. */
typedef struct {
    int bad_row; /* the first whose index is out of range */
    int heads;
} table_start;

typedef struct {
    runs_job runs;
    head_place merged;     /* the output, or the upstream gradient */
    data_int first, count; /* of the heads in this launch */
    data_int first_row;
    data_int backward;
    data_int batch_rows; /* cpu shape: if not 0, rows are short, and go so many at a time */
} multiplex_job;

typedef struct {
    data_int rows;
    data_int offset, step, size; /* of the index */
} choose_job;

#endif

/* Copies between tensors that are contiguous along different axes, so that both are accessed in
 * whole cache lines. Follows data.h and runs.cl. Built with SIZE, the source's element size. */

#if SIZE == 1
#define ELEMENT uchar
#elif SIZE == 2
#define ELEMENT ushort
#elif SIZE == 4
#define ELEMENT uint
#else
#define ELEMENT ulong
#endif

/* In the source, `height` rows of `width` contiguous elements. */
typedef struct {
    source from;
    target to;
    int height, width;
} block;

/* Consecutive blocks continue the same rows of the source. */
INLINE block block_numbered(const copy_job *job, source from, target to, long number) {
    long down = (job->lengths[0] + job->block[0] - 1) / job->block[0];
    long across = (job->lengths[1] + job->block[1] - 1) / job->block[1];
    long row = number / across % down * job->block[0], column = number % across * job->block[1];
    long2 at = offsets_at(job, 2, number / across / down);
    return (block){from + at.x + row * job->from_steps[0] + column * SIZE,
                   to + at.y + row * job->to_steps[0] + column * job->to_steps[1],
                   min(job->block[0], job->lengths[0] - row),
                   min(job->block[1], job->lengths[1] - column)};
}

#if GPU_SHAPE

kernel void transpose(copy_job job, source from, target to, target scratch) {
    /* The extra column keeps a column's elements in different banks. */
    local ELEMENT held[GPU_BLOCK][GPU_BLOCK + 1];
    for (long number = get_group_id(0); number < job.blocks; number += get_num_groups(0)) {
        block b = block_numbered(&job, from, to, number);
        for (int i = get_local_id(0); i < GPU_BLOCK * GPU_BLOCK; i += GROUP) {
            int row = i / GPU_BLOCK, column = i % GPU_BLOCK;
            if (row < b.height && column < b.width)
                held[row][column] =
                    ((global const ELEMENT *)(b.from + row * job.from_steps[0]))[column];
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int i = get_local_id(0); i < GPU_BLOCK * GPU_BLOCK; i += GROUP) {
            int row = i % GPU_BLOCK, column = i / GPU_BLOCK;
            if (row >= b.height || column >= b.width)
                continue;
            target line = b.to + column * job.to_steps[1];
            if (SIZE == 2 && job.runs.widen)
                ((global uint *)line)[row] = widened((uint)held[row][column], job.runs.widen).s0;
            else
                ((global ELEMENT *)line)[row] = held[row][column];
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
}

#else

typedef JOIN(ELEMENT, SQUARE) side;
typedef side __attribute__((aligned(1))) loose_side;

/* Reads and writes whole sides, even where the square has fewer rows or columns. */
INLINE void turn_square(target to, long to_step, source from, long from_step, int height) {
    side a[SQUARE], b[SQUARE];
    UNROLLED for (int i = 0; i < SQUARE; i++) {
        source row = from + min(i, height - 1) * from_step;
        a[i] = *(global const loose_side *)row;
        fetch_early(row + SQUARE * from_step);
    }
    /* Each round moves one bit of the column's number into the row's. */
    UNROLLED for (int round = 1; round < SQUARE; round *= 2) {
        UNROLLED for (int i = 0; i < SQUARE / 2; i++) {
            b[i] = (side)(a[2 * i].even, a[2 * i + 1].even);
            b[i + SQUARE / 2] = (side)(a[2 * i].odd, a[2 * i + 1].odd);
        }
        UNROLLED for (int i = 0; i < SQUARE; i++) {
            a[i] = b[i];
        }
    }
    UNROLLED for (int i = 0; i < SQUARE; i++) {
        *(global loose_side *)(to + i * to_step) = a[i];
    }
}

/* Turns `height` rows, at most SQUARE. `end` is where the source ends. */
OUTLINE void turn_strip(target to, long to_step, source from, long from_step, int height, int width,
                        source end) {
    source highest = from + max(0L, (height - 1) * from_step);
    int column = 0;
    for (; column < width && end - highest >= (column + SQUARE) * SIZE; column += SQUARE)
        turn_square(to + column * to_step, to_step, from + column * SIZE, from_step, height);
    for (; column < width; column++)
        move_strided(to + column * to_step, SIZE, from + column * SIZE, from_step, SIZE, WIDEN_NONE,
                     (piece){.count = height, .lanes = 1});
}

/* A block is turned into scratch memory that stays in cache, then leaves it in long runs. */
kernel void transpose(copy_job job, source from, target to, target scratch) {
    long share = job.blocks / get_global_size(0) + 1, first = share * get_global_id(0);
    long from_step = job.from_steps[0], to_step = job.to_steps[0];
    scratch += get_global_id(0) * SCRATCH_BYTES;
    for (long number = first; number < min(first + share, job.blocks); number++) {
        block b = block_numbered(&job, from, to, number);
        int pitch = b.height * SIZE, whole = b.height & -SQUARE;
        source end = from + job.from_end;
        /* A last, short strip spills into the start of the next line, so it goes first. */
        if (whole < b.height)
            turn_strip(scratch + whole * SIZE, pitch, b.from + whole * from_step, from_step,
                       b.height - whole, b.width, end);
        for (int row = 0; row < whole; row += SQUARE)
            turn_strip(scratch + row * SIZE, pitch, b.from + row * from_step, from_step, SQUARE,
                       b.width, end);
        int joined = job.to_steps[1] == b.height * to_step ? b.width : 1;
        for (int line = 0; line < b.width; line += joined)
            move_piece(b.to + line * job.to_steps[1], to_step, scratch + line * pitch, SIZE,
                       job.runs, (piece){.count = joined * b.height, .lanes = 1});
    }
    drain_stores();
}

#endif

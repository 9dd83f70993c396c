/* Copies between tensors that are contiguous along different axes, so that both are accessed in
 * whole cache lines. Follows the files on runs. Built with SIZE, the source's element size. */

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
    offsets at = offsets_at(job, 2, number / across / down);
    block b = {AT(const uchar, from, job->from_offset) + at.from + row * job->from_steps[0] +
                   column * SIZE,
               AT(uchar, to, job->to_offset) + at.to + row * job->to_steps[0] +
                   column * job->to_steps[1],
               (int)min(job->block[0], job->lengths[0] - row),
               (int)min(job->block[1], job->lengths[1] - column)};
    return b;
}

#if GPU_SHAPE

KERNEL transpose(copy_job job, source from, target to, target scratch) {
    /* The extra column keeps a column's elements in different banks. */
    SHARED ELEMENT held[GPU_BLOCK][GPU_BLOCK + 1];
    for (long number = group_id(); number < job.blocks; number += group_count()) {
        block b = block_numbered(&job, from, to, number);
        for (int i = member_id(); i < GPU_BLOCK * GPU_BLOCK; i += GROUP) {
            int row = i / GPU_BLOCK, column = i % GPU_BLOCK;
            if (row < b.height && column < b.width)
                held[row][column] =
                    ((GLOBAL const ELEMENT *)(b.from + row * job.from_steps[0]))[column];
        }
        group_barrier();
        for (int i = member_id(); i < GPU_BLOCK * GPU_BLOCK; i += GROUP) {
            int row = i % GPU_BLOCK, column = i / GPU_BLOCK;
            if (row >= b.height || column >= b.width)
                continue;
            target line = b.to + column * job.to_steps[1];
            if (SIZE == 2 && job.runs.widen)
                ((GLOBAL uint *)line)[row] = widened(held[row][column], job.runs.widen);
            else
                ((GLOBAL ELEMENT *)line)[row] = held[row][column];
        }
        group_barrier();
    }
}

#else

/* A square's side is 16 bytes, since processors shuffle quickly only within such parts of a
 * register. Two squares, one above the other, are turned at once. */
#define SIDE (16 / SIZE)
#define STRIP (2 * SIDE)
typedef ELEMENT pair __attribute__((ext_vector_type(STRIP)));
typedef pair __attribute__((aligned(1))) loose_pair;
typedef uint4 __attribute__((aligned(1))) loose_side;

/* A strip's rows are first copied one by one, so many bytes at a time. Read side by side, rows
 * whose pitch is a power of two would push each other out of the caches. */
#define HELD_BYTES 1024
#define HELD_PITCH (HELD_BYTES + BLOCK_GAP)
/* Rows that lie closer than this are read where they are. */
#define CLOSE_BYTES 128

INLINE pair interleaved(pair a, pair b, int first) {
    pair result;
    UNROLLED for (int i = 0; i < STRIP; i++) {
        int from = i / SIDE * SIDE + first + i % SIDE / 2;
        result[i] = i % 2 ? b[from] : a[from];
    }
    return result;
}

INLINE void turn_squares(target to, long to_step, source from, long from_step) {
    pair a[SIDE], b[SIDE];
    UNROLLED for (int i = 0; i < SIDE; i++) {
        uint4 upper = *(GLOBAL const loose_side *)(from + i * from_step);
        uint4 lower = *(GLOBAL const loose_side *)(from + (i + SIDE) * from_step);
        a[i] = __builtin_astype((uint8)(upper, lower), pair);
    }
    /* Each round moves one bit of the row's number into the column's. */
    UNROLLED for (int round = 1; round < SIDE; round *= 2) {
        UNROLLED for (int i = 0; i < SIDE; i++) {
            b[i] = interleaved(a[i / 2], a[i / 2 + SIDE / 2], i % 2 * SIDE / 2);
        }
        UNROLLED for (int i = 0; i < SIDE; i++) {
            a[i] = b[i];
#ifdef __AVX2__
            /* Otherwise the compiler merges the rounds into many more shuffles. */
            __asm__("" : "+x"(a[i]));
#endif
        }
    }
    UNROLLED for (int i = 0; i < SIDE; i++) {
        *(GLOBAL loose_pair *)(to + i * to_step) = a[i];
    }
}

/* Turns `height` rows, at most STRIP. It writes whole squares even where less is left. */
NOT_INLINE void turn_strip(target to, long to_step, source from, long from_step, int height,
                           int width, target held) {
    for (int done = 0; done < width * SIZE; done += HELD_BYTES) {
        int bytes = min(HELD_BYTES, width * SIZE - done);
        for (int i = 0; i < height; i++)
            move_row(held + i * HELD_PITCH, from + i * from_step + done, bytes);
        /* Meanwhile a later strip is fetched, a few lines for each pair of squares. */
        source next = from + 2 * STRIP * from_step + done;
        int fetched = 0;
        for (int at = 0; at < bytes; at += SIDE * SIZE, to += SIDE * to_step) {
            UNROLLED for (int i = 0; i < STRIP / 4 + 1; i++) {
                fetch_early(next + fetched);
                bool ends_row = fetched >= bytes;
                next += ends_row ? from_step : 0;
                fetched = ends_row ? 0 : fetched + 64;
            }
            turn_squares(to, to_step, held + at, HELD_PITCH);
        }
    }
}

/* Every `joined` lines are one run. */
INLINE void write_lines(const copy_job *job, block b, source lines, int pitch, int joined) {
    for (int line = 0; line < b.width; line += joined) {
        /* A run's ends fill only part of a cache line, which must be read first. */
        target later = b.to + (line + 4) * job->to_steps[1];
        target end = later + b.height * job->to_steps[0];
        if (bytes_to_boundary(later))
            fetch_early(later);
        if (bytes_to_boundary(end))
            fetch_early(end);
        move_piece(b.to + line * job->to_steps[1], job->to_steps[0], lines + line * pitch, SIZE,
                   job->runs, (piece){.count = joined * b.height, .lanes = 1});
    }
}

/* A block is turned into scratch memory that stays in cache, then leaves it in long runs. */
KERNEL transpose(copy_job job, source from, target to, target scratch) {
    long share = job.blocks / get_global_size(0) + 1, first = share * get_global_id(0);
    long from_step = job.from_steps[0], to_step = job.to_steps[0];
    target held = scratch + get_global_id(0) * SCRATCH_BYTES;
    scratch = held + STRIP * HELD_PITCH;
    for (long number = first; number < min(first + share, job.blocks); number++) {
        block b = block_numbered(&job, from, to, number);
        bool is_joined = job.to_steps[1] == b.height * to_step && b.height * SIZE <= JOINED_BYTES;
        /* The gap keeps the lines in different sets of the cache. */
        int pitch = b.height * SIZE + (is_joined ? 0 : BLOCK_GAP), whole = b.height & -STRIP;
        /* A last, short strip spills into the start of the next line, so it goes first. */
        if (whole < b.height)
            turn_strip(scratch + whole * SIZE, pitch, b.from + whole * from_step, from_step,
                       b.height - whole, b.width, held);
        for (int row = 0; row < whole; row += STRIP) {
            source strip = b.from + row * from_step;
            /* A square may reach past its row's end, but not past the block's. */
            bool is_close = from_step > 0 && from_step <= CLOSE_BYTES &&
                            (b.height - row - STRIP) * from_step >= SIDE * SIZE;
            if (!is_close)
                turn_strip(scratch + row * SIZE, pitch, strip, from_step, STRIP, b.width, held);
            for (int column = 0; is_close && column < b.width; column += SIDE)
                turn_squares(scratch + row * SIZE + column * pitch, pitch, strip + column * SIZE,
                             from_step);
        }
        write_lines(&job, b, scratch, pitch, is_joined ? b.width : 1);
    }
    drain_stores();
}

#endif

/* What the two shapes of the kernels that move data share. Follows data.h.
 * A NULL source stands for zeros. */

typedef GLOBAL uchar *target;
typedef GLOBAL const uchar *source;

/* The part of one run that a work-item has in hand, with `lanes` - 1 others. */
typedef struct {
    long row, first, count;
    long rest; /* cpu: elements left to this work-item; gpu: the piece's number */
    int lane, lanes;
} piece;

#define EACH_PIECE(p, job) for (piece p = first_piece(job); p.count > 0; p = next_piece(job, p))

INLINE uint widened(ushort bits, int widen) {
    return as_uint(widen == WIDEN_BF16 ? bf16_value(bits) : f16_value(bits));
}

/* A complex element is aligned only to its halves. */
typedef struct {
    uint halves[2];
} bytes8;

typedef struct {
    ulong halves[2];
} bytes16;

#define MOVE_EACH(type)                                                                            \
    for (long i = p.lane; i < count; i += p.lanes) {                                               \
        type value = {0};                                                                          \
        if (from)                                                                                  \
            value = *(GLOBAL const type *)(from + i * from_step);                                  \
        *(GLOBAL type *)(to + i * to_step) = value;                                                \
    }

INLINE void move_elements(target to, long to_step, source from, long from_step, long count,
                          int size, int widen, piece p) {
    if (widen) {
        for (long i = p.lane; i < count; i += p.lanes)
            *(GLOBAL uint *)(to + i * to_step) =
                widened(*(GLOBAL const ushort *)(from + i * from_step), widen);
    } else if (size == 1) {
        MOVE_EACH(uchar)
    } else if (size == 2) {
        MOVE_EACH(ushort)
    } else if (size == 4) {
        MOVE_EACH(uint)
    } else if (size == 8) {
        MOVE_EACH(bytes8)
    } else {
        MOVE_EACH(bytes16)
    }
}

/* A vector is what one access moves: 16 bytes, or a cache line. */
#define VECTOR_BYTES (GPU_SHAPE ? 16 : 64)

INLINE long bytes_to_boundary(target to) {
    return -(size_t)to & (VECTOR_BYTES - 1);
}

/* Whether a piece's elements are contiguous on both sides. */
INLINE bool is_one_run(long to_step, long from_step, runs_job job) {
    return to_step == (job.widen ? 4 : job.size) && from_step == job.size;
}

typedef struct {
    long from, to;
} offsets;

/* Of a position, counted over the axes from `first` on. */
INLINE offsets offsets_at(const copy_job *job, int first, long position) {
    offsets at = {0, 0};
    UNROLLED for (int axis = first; axis < COPY_AXES; axis++) {
        bool is_last = position < job->lengths[axis];
        long index = is_last ? position : position % job->lengths[axis];
        at.from += index * job->from_steps[axis];
        at.to += index * job->to_steps[axis];
        if (is_last)
            break;
        position /= job->lengths[axis];
    }
    return at;
}

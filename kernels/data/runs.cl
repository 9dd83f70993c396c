/* Moving runs of elements: what copying, zero fill and multiplexing share.
 * A NULL source stands for zeros. Built with GPU_SHAPE, GROUP and UNROLL. */

#define JOIN_TOKENS(a, b) a##b
#define JOIN(a, b) JOIN_TOKENS(a, b)

/* A vector is what one access moves: a cache line, or 16 bytes. */
#if GPU_SHAPE
#define WORDS 4
#define OUTLINE INLINE
#else
#define WORDS 16
#define OUTLINE static __attribute__((noinline))
#endif
#define VECTOR_BYTES (4 * WORDS)
#define VECTOR(name) JOIN(name, WORDS)

typedef VECTOR(uint) vector;
typedef global uchar *target;
typedef global const uchar *source;

/* The part of one run that a work-item has in hand, with `lanes` - 1 others. */
typedef struct {
    long row, first, count;
    long rest; /* cpu: elements left to this work-item; gpu: the piece's number */
    int lane, lanes;
} piece;

#define EACH_PIECE(p, job) for (piece p = first_piece(job); p.count > 0; p = next_piece(job, p))

#if GPU_SHAPE

INLINE piece piece_numbered(runs_job job, long number) {
    int lanes = 1 << job.lane_bits;
    piece p = {number, 0, 0, number, get_local_id(0) & (lanes - 1), lanes};
    if (job.width > job.piece) {
        long pieces = (job.width + job.piece - 1) / job.piece;
        p.row = number / pieces;
        p.first = (number - p.row * pieces) * job.piece;
    }
    p.count = p.row < job.rows ? min(job.piece, job.width - p.first) : 0;
    return p;
}

INLINE piece first_piece(runs_job job) {
    return piece_numbered(job, get_global_id(0) >> job.lane_bits);
}

INLINE piece next_piece(runs_job job, piece p) {
    return piece_numbered(job, p.rest + (get_global_size(0) >> job.lane_bits));
}

#else

/* Each work-item takes one even share of all the elements, however long the runs are. */
INLINE piece first_piece(runs_job job) {
    long total = job.rows * job.width, share = total / get_global_size(0) + 1;
    long begin = share * get_global_id(0), rest = min(share, total - begin);
    if (rest <= 0)
        return (piece){0};
    long first = begin % job.width;
    return (piece){begin / job.width, first, min(rest, job.width - first), rest, 0, 1};
}

INLINE piece next_piece(runs_job job, piece p) {
    long rest = p.rest - p.count;
    return (piece){p.row + 1, 0, min(rest, job.width), rest, 0, 1};
}

#endif

/* Branch-free. Normal f16 numbers move their exponent; subnormal ones are multiples of 2^-24. */
INLINE vector widened(vector bits, int widen) {
    if (widen == WIDEN_BF16)
        return bits << 16;
    vector exponent = bits & 0x7c00, size = (bits & 0x7fff) << 13;
    vector tiny = VECTOR(as_uint)(VECTOR(convert_float)(VECTOR(as_int)(bits & 0x3ff)) * 0x1p-24f);
    size += exponent == 0x7c00 ? (vector)0x70000000 : (vector)0x38000000;
    return (exponent == 0 ? tiny : size) | (bits & 0x8000) << 16;
}

/* A complex element is aligned only to its halves. */
typedef uint2 __attribute__((aligned(4))) bytes8;
typedef uint4 __attribute__((aligned(8))) bytes16;

#define MOVE_EACH(type)                                                                            \
    for (long i = p.lane; i < count; i += p.lanes)                                                 \
    *(global type *)(to + i * to_step) = from ? *(global const type *)(from + i * from_step) : 0

INLINE void move_elements(target to, long to_step, source from, long from_step, long count,
                          int size, int widen, piece p) {
    if (widen)
        for (long i = p.lane; i < count; i += p.lanes)
            *(global uint *)(to + i * to_step) =
                widened(*(global const ushort *)(from + i * from_step), widen).s0;
    else if (size == 1)
        MOVE_EACH(uchar);
    else if (size == 2)
        MOVE_EACH(ushort);
    else if (size == 4)
        MOVE_EACH(uint);
    else if (size == 8)
        MOVE_EACH(bytes8);
    else
        MOVE_EACH(bytes16);
}

INLINE long bytes_to_boundary(target to) {
    return -(size_t)to & (VECTOR_BYTES - 1);
}

/* `to` is aligned. */
INLINE void store_vector(target to, vector value, bool streaming) {
#if !GPU_SHAPE && defined(__x86_64__)
    if (streaming) {
        /* Unless it is fenced in, the compiler merges the two stores into a plain one. */
        __asm__ volatile("");
        __builtin_nontemporal_store(value, (global vector *)to);
        __asm__ volatile("");
        return;
    }
#endif
    *(global vector *)to = value;
}

/* Ends a kernel: streaming stores are not ordered with others. */
INLINE void drain_stores(void) {
#if !GPU_SHAPE && defined(__x86_64__)
    __builtin_ia32_sfence();
#endif
}

INLINE void fetch_early(source from) {
#if !GPU_SHAPE && defined(__x86_64__)
    __builtin_prefetch((const void *)(size_t)from);
#endif
}

#if GPU_SHAPE

INLINE uint load_word(source from) {
    if ((size_t)from % 4 == 0)
        return *(global const uint *)from;
    if ((size_t)from % 2 == 0)
        return as_uint(vload2(0, (global const ushort *)from));
    return as_uint(vload4(0, from));
}

/* With vload4 for the loose case, a compiler merges both cases into the loose one. */
INLINE vector load_vector(source from) {
    if ((size_t)from % 16 == 0)
        return *(global const vector *)from;
    return (vector)(load_word(from), load_word(from + 4), load_word(from + 8),
                    load_word(from + 12));
}

/* Stores are always aligned vectors. Loads are where the source's alignment agrees. */
INLINE void move_bytes(target to, source from, long bytes, runs_job job, piece p) {
    int unit = min((int)job.size, 4), unit_bits = unit / 2;
    long head = min(bytes, bytes_to_boundary(to));
    long end = head + ((bytes - head) & -VECTOR_BYTES), step = p.lanes * VECTOR_BYTES;
    for (long at = head + p.lane * VECTOR_BYTES; at < end; at += UNROLL * step) {
        vector values[UNROLL];
        UNROLLED for (int i = 0; i < UNROLL; i++) {
            values[i] = from && at + i * step < end ? load_vector(from + at + i * step) : 0;
        }
        UNROLLED for (int i = 0; i < UNROLL; i++) {
            if (at + i * step < end)
                store_vector(to + at + i * step, values[i], false);
        }
    }
    move_elements(to, unit, from, unit, head >> unit_bits, unit, WIDEN_NONE, p);
    move_elements(to + end, unit, from ? from + end : 0, unit, (bytes - end) >> unit_bits, unit,
                  WIDEN_NONE, p);
}

#else

typedef vector __attribute__((aligned(1))) loose_vector;

/* A long run moves as several streams that advance together, which keeps more cache misses in
 * flight. Each takes a few vectors a turn, and fetches a little ahead. */
#define STREAMS 8
#define STREAM_BYTES 2048 /* at least */
#define TURN_BYTES 128
#define FETCH_BYTES 512

#define MOVE_ONE(type, at)                                                                         \
    do {                                                                                           \
        typedef type __attribute__((aligned(1))) loose;                                            \
        *(global loose *)(to + (at)) = from ? *(global const loose *)(from + (at)) : 0;            \
    } while (0)
#define MOVE_IF_LEFT(type)                                                                         \
    if ((end - first) & sizeof(type))                                                              \
    MOVE_ONE(type, first + ((end - first) & -2 * sizeof(type)))

/* The bytes [first, end), which are less than a vector. */
INLINE void move_edge(target to, source from, long first, long end) {
    MOVE_IF_LEFT(uint8);
    MOVE_IF_LEFT(uint4);
    MOVE_IF_LEFT(ulong);
    MOVE_IF_LEFT(uint);
    MOVE_IF_LEFT(ushort);
    MOVE_IF_LEFT(uchar);
}

/* `to` is aligned. */
INLINE void move_vectors(target to, source from, long bytes, bool streaming) {
    if (!from) {
        for (long at = 0; at < bytes; at += VECTOR_BYTES)
            store_vector(to + at, 0, streaming);
        return;
    }
    long length = bytes / (STREAMS * TURN_BYTES) * TURN_BYTES;
    length = streaming && length >= STREAM_BYTES ? length : 0;
    for (long done = 0; done < length; done += TURN_BYTES)
        for (long turn = done; turn < STREAMS * length; turn += length)
            UNROLLED for (int i = 0; i < TURN_BYTES; i += VECTOR_BYTES) {
                fetch_early(from + turn + i + FETCH_BYTES);
                store_vector(to + turn + i, *(global const loose_vector *)(from + turn + i), true);
            }
    for (long at = STREAMS * length; at < bytes; at += VECTOR_BYTES)
        store_vector(to + at, *(global const loose_vector *)(from + at), streaming);
}

OUTLINE void move_run(target to, source from, long bytes, bool streaming) {
    long head = min(bytes, bytes_to_boundary(to)), body = (bytes - head) & -VECTOR_BYTES;
    if (head)
        move_edge(to, from, 0, head);
    if (streaming)
        move_vectors(to + head, from ? from + head : 0, body, true);
    else
        move_vectors(to + head, from ? from + head : 0, body, false);
    if (head + body < bytes)
        move_edge(to, from, head + body, bytes);
}

/* Ignores alignment, so that every run of one length takes the same branches. */
INLINE void move_short(target to, source from, long bytes) {
    long at = 0;
    for (; at + VECTOR_BYTES <= bytes; at += VECTOR_BYTES)
        MOVE_ONE(vector, at);
    move_edge(to, from, at, bytes);
}

/* From a source that is not NULL. Saying so spares a test at each move. */
INLINE void move_row(target to, source from, int bytes) {
    if (from)
        move_short(to, from, bytes);
}

INLINE void fetch_row(source from, int bytes) {
    for (int at = 0; at < bytes; at += 64)
        fetch_early(from + at);
    fetch_early(from + bytes - 1);
}

INLINE void move_bytes(target to, source from, long bytes, runs_job job, piece p) {
    if (bytes > 4 * VECTOR_BYTES)
        move_run(to, from, bytes, job.streaming);
    else
        move_short(to, from, bytes);
}

#endif

OUTLINE void widen_run(target to, source from, int widen, bool streaming, piece p) {
    long head = min(p.count, bytes_to_boundary(to) / 4), end = head + ((p.count - head) & -WORDS);
    move_elements(to, 4, from, 2, head, 2, widen, p);
    for (long at = head + p.lane * WORDS; at < end; at += p.lanes * WORDS) {
        vector bits = VECTOR(convert_uint)(VECTOR(vload)(0, (global const ushort *)from + at));
        store_vector(to + 4 * at, widened(bits, widen), streaming);
    }
    move_elements(to + 4 * end, 4, from + 2 * end, 2, p.count - end, 2, widen, p);
}

OUTLINE void move_strided(target to, long to_step, source from, long from_step, int size, int widen,
                          piece p) {
    move_elements(to, to_step, from, from_step, p.count, size, widen, p);
}

/* Moves the piece's elements. The pointers are to the first of them. */
INLINE void move_piece(target to, long to_step, source from, long from_step, runs_job job,
                       piece p) {
    if (to_step != (job.widen ? 4 : job.size) || from_step != job.size)
        move_strided(to, to_step, from, from_step, job.size, job.widen, p);
    else if (job.widen)
        widen_run(to, from, job.widen, job.streaming, p);
    else
        move_bytes(to, from, p.count * job.size, job, p);
}

/* The source's and the target's offsets at a position, counted over the axes from `first` on. */
INLINE long2 offsets_at(const copy_job *job, int first, long position) {
    long2 offsets = 0;
    UNROLLED for (int axis = first; axis < COPY_AXES; axis++) {
        long2 steps = (long2)(job->from_steps[axis], job->to_steps[axis]);
        if (position < job->lengths[axis])
            return offsets + position * steps;
        offsets += position % job->lengths[axis] * steps;
        position /= job->lengths[axis];
    }
    return offsets;
}

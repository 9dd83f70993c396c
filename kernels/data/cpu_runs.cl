/* Moving runs of elements in the cpu shape, which is OpenCL C. Follows pieces.cl. */
#if !GPU_SHAPE

#define WORDS (VECTOR_BYTES / 4)
typedef uint16 vector;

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

/* Branch-free. Normal f16 numbers move their exponent; subnormal ones are multiples of 2^-24. */
INLINE vector widened_vector(vector bits, int widen) {
    if (widen == WIDEN_BF16)
        return bits << 16;
    vector exponent = bits & 0x7c00, size = (bits & 0x7fff) << 13;
    vector tiny = as_uint16(convert_float16(as_int16(bits & 0x3ff)) * 0x1p-24f);
    size += exponent == 0x7c00 ? (vector)0x70000000 : (vector)0x38000000;
    return (exponent == 0 ? tiny : size) | (bits & 0x8000) << 16;
}

/* `to` is aligned. */
INLINE void store_vector(target to, vector value, bool streaming) {
#if defined(__x86_64__)
    if (streaming) {
        /* Unless it is fenced in, the compiler merges the two stores into a plain one. */
        __asm__ volatile("");
        __builtin_nontemporal_store(value, (GLOBAL vector *)to);
        __asm__ volatile("");
        return;
    }
#endif
    *(GLOBAL vector *)to = value;
}

/* Ends a kernel: streaming stores are not ordered with others. */
INLINE void drain_stores(void) {
#if defined(__x86_64__)
    __builtin_ia32_sfence();
#endif
}

/* Into the second cache, which takes more misses at a time than the first. */
INLINE void fetch_early(source from) {
#if defined(__x86_64__)
    __builtin_prefetch((const void *)(size_t)from, 0, 2);
#endif
}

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
        *(GLOBAL loose *)(to + (at)) = from ? *(GLOBAL const loose *)(from + (at)) : 0;            \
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
                store_vector(to + turn + i, *(GLOBAL const loose_vector *)(from + turn + i), true);
            }
    for (long at = STREAMS * length; at < bytes; at += VECTOR_BYTES)
        store_vector(to + at, *(GLOBAL const loose_vector *)(from + at), streaming);
}

NOT_INLINE void move_run(target to, source from, long bytes, bool streaming) {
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

NOT_INLINE void widen_run(target to, source from, int widen, bool streaming, piece p) {
    long head = min(p.count, bytes_to_boundary(to) / 4), end = head + ((p.count - head) & -WORDS);
    move_elements(to, 4, from, 2, head, 2, widen, p);
    for (long at = head + p.lane * WORDS; at < end; at += p.lanes * WORDS) {
        vector bits = convert_uint16(vload16(0, (GLOBAL const ushort *)from + at));
        store_vector(to + 4 * at, widened_vector(bits, widen), streaming);
    }
    move_elements(to + 4 * end, 4, from + 2 * end, 2, p.count - end, 2, widen, p);
}

NOT_INLINE void move_strided(target to, long to_step, source from, long from_step, int size,
                             int widen, piece p) {
    move_elements(to, to_step, from, from_step, p.count, size, widen, p);
}

/* Moves the piece's elements. The pointers are to the first of them. */
INLINE void move_piece(target to, long to_step, source from, long from_step, runs_job job,
                       piece p) {
    if (!is_one_run(to_step, from_step, job))
        move_strided(to, to_step, from, from_step, job.size, job.widen, p);
    else if (job.widen)
        widen_run(to, from, job.widen, job.streaming, p);
    else
        move_bytes(to, from, p.count * job.size, job, p);
}

#endif

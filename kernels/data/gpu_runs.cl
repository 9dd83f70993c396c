/* Moving runs of elements in the gpu shape, where a few work-items share each piece of a run.
 * Follows pieces.cl. */
#if GPU_SHAPE

INLINE piece piece_numbered(runs_job job, long number) {
    int lanes = 1 << job.lane_bits;
    piece p = {number, 0, 0, number, member_id() & (lanes - 1), lanes};
    if (job.width > job.piece) {
        long pieces = (job.width + job.piece - 1) / job.piece;
        p.row = number / pieces;
        p.first = (number - p.row * pieces) * job.piece;
    }
    p.count = p.row < job.rows ? min(job.piece, job.width - p.first) : 0;
    return p;
}

INLINE piece first_piece(runs_job job) {
    return piece_numbered(job, (group_id() * GROUP + member_id()) >> job.lane_bits);
}

INLINE piece next_piece(runs_job job, piece p) {
    return piece_numbered(job, p.rest + (group_count() * GROUP >> job.lane_bits));
}

INLINE uint load_word(source from) {
    GLOBAL const ushort *halves = (GLOBAL const ushort *)from;
    if ((size_t)from % 4 == 0)
        return *(GLOBAL const uint *)from;
    if ((size_t)from % 2 == 0)
        return halves[0] | (uint)halves[1] << 16;
    return from[0] | (uint)from[1] << 8 | (uint)from[2] << 16 | (uint)from[3] << 24;
}

INLINE uint4 load_vector(source from) {
    if ((size_t)from % VECTOR_BYTES == 0)
        return *(GLOBAL const uint4 *)from;
    uint4 words = {load_word(from), load_word(from + 4), load_word(from + 8), load_word(from + 12)};
    return words;
}

/* Stores are always aligned vectors. Loads are where the source's alignment agrees. */
INLINE void move_bytes(target to, source from, long bytes, runs_job job, piece p) {
    int unit = min((int)job.size, 4), unit_bits = unit / 2;
    long head = min(bytes, bytes_to_boundary(to));
    long end = head + ((bytes - head) & -VECTOR_BYTES), step = p.lanes * VECTOR_BYTES;
    for (long at = head + p.lane * VECTOR_BYTES; at < end; at += UNROLL * step) {
        uint4 values[UNROLL], zeros = {0, 0, 0, 0};
        UNROLLED for (int i = 0; i < UNROLL; i++) {
            values[i] = from && at + i * step < end ? load_vector(from + at + i * step) : zeros;
        }
        UNROLLED for (int i = 0; i < UNROLL; i++) {
            if (at + i * step < end)
                *(GLOBAL uint4 *)(to + at + i * step) = values[i];
        }
    }
    move_elements(to, unit, from, unit, head >> unit_bits, unit, WIDEN_NONE, p);
    move_elements(to + end, unit, from ? from + end : 0, unit, (bytes - end) >> unit_bits, unit,
                  WIDEN_NONE, p);
}

/* Moves the piece's elements. The pointers are to the first of them. */
INLINE void move_piece(target to, long to_step, source from, long from_step, runs_job job,
                       piece p) {
    if (is_one_run(to_step, from_step, job) && !job.widen)
        move_bytes(to, from, p.count * job.size, job, p);
    else
        move_elements(to, to_step, from, from_step, p.count, job.size, job.widen, p);
}

INLINE void drain_stores(void) {}

#endif

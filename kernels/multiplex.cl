/* Multiplexing and its gradient. Follows data.h and runs.cl. */

INLINE global head_place *places_in(global table_start *table) {
    return (global head_place *)(table + 1);
}

INLINE global int *choices_in(global table_start *table) {
    return (global int *)(places_in(table) + table->heads);
}

/* Checks an index on the device, and enters it in the table. */
kernel void choose(choose_job job, global table_start *table, source index) {
    long share = job.rows / get_num_groups(0) + 1, first = share * get_group_id(0);
    long end = min(first + share, job.rows), bad_row = NO_BAD_ROW;
    for (long row = first + get_local_id(0); row < end; row += GROUP) {
        source at = index + job.offset + row * job.step;
        long head = job.size == 4 ? *(global const int *)at : *(global const long *)at;
        choices_in(table)[row] = head;
        bad_row = min(bad_row, head < 0 || head >= table->heads ? row : NO_BAD_ROW);
    }
    if (bad_row != NO_BAD_ROW)
        atomic_min(&table->bad_row, (int)bad_row);
}

/* clang-format off */
#define EACH_HEAD(F) \
    F(0) F(1) F(2) F(3) F(4) F(5) F(6) F(7) F(8) F(9) F(10) F(11) F(12) F(13) F(14) F(15) F(16) \
    F(17) F(18) F(19) F(20) F(21) F(22) F(23) F(24) F(25) F(26) F(27) F(28) F(29) F(30) F(31)
/* clang-format on */
#define PARAMETER(n) , target head##n

/* An array would live in a GPU's slow memory, and branches would be mispredicted on a CPU. */
#if GPU_SHAPE
#define IF_WANTED(n) wanted == n ? head##n:
#define HEAD_BUFFER (EACH_HEAD(IF_WANTED)(target) 0)
#else
#define LISTED(n) head##n,
#define HEAD_BUFFER buffers[wanted]
#endif

INLINE target piece_in(target buffer, head_place place, piece p) {
    return buffer + place.offset + p.row * place.row_step + p.first * place.step;
}

/* Chooses a source without a branch where runs are so short that a wrong guess would dominate. */
INLINE void route_back(target to, long to_step, source from, long from_step, bool chosen,
                       source zeros, runs_job job, piece p) {
    bool is_short = !GPU_SHAPE && job.width * job.size <= ZERO_BYTES;
    size_t otherwise = is_short ? (size_t)zeros : 0, keep = -(size_t)chosen;
    from = (source)(((size_t)from & keep) | (otherwise & ~keep));
    move_piece(to, to_step, from, job.size + ((from_step - job.size) & keep), job, p);
}

kernel void multiplex(multiplex_job job, global table_start *table,
                      target merged EACH_HEAD(PARAMETER)) {
    if (job.count == 0 || table->bad_row != NO_BAD_ROW)
        return;
#if !GPU_SHAPE
    target buffers[HEADS] = {EACH_HEAD(LISTED)};
#endif
    global const head_place *places = places_in(table) + job.first;
    global const int *choices = choices_in(table);
    job.runs.widen = WIDEN_NONE;
    if (job.backward) {
        for (int wanted = 0; wanted < job.count; wanted++) {
            target buffer = HEAD_BUFFER;
            head_place place = places[wanted];
            if (!buffer)
                continue;
            EACH_PIECE(p, job.runs) {
                route_back(piece_in(buffer, place, p), place.step, piece_in(merged, job.merged, p),
                           job.merged.step, choices[p.row] == job.first + wanted,
                           (source)table->zeros, job.runs, p);
            }
        }
    } else {
        EACH_PIECE(p, job.runs) {
            uint wanted = choices[p.row] - job.first;
            if (wanted >= job.count)
                continue;
            head_place place = places[wanted];
            move_piece(piece_in(merged, job.merged, p), job.merged.step,
                       piece_in(HEAD_BUFFER, place, p), place.step, job.runs, p);
        }
    }
    drain_stores();
}

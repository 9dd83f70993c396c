/* Multiplexing and its gradient. Follows the files on runs. */

INLINE GLOBAL head_place *places_in(GLOBAL table_start *table) {
    return (GLOBAL head_place *)(table + 1);
}

INLINE GLOBAL int *choices_in(GLOBAL table_start *table) {
    return (GLOBAL int *)(places_in(table) + table->heads);
}

/* Of the launch's first row. NULL for a gradient that is absent. */
INLINE target start_of(target buffer, head_place place, long first_row) {
    return AT(uchar, buffer, place.offset + first_row * place.first_row_step);
}

/* Checks an index on the device, and enters it in the table. */
KERNEL choose(choose_job job, GLOBAL table_start *table, source index) {
    long share = job.rows / group_count() + 1, first = share * group_id();
    long end = min(first + share, job.rows), bad_row = NO_BAD_ROW;
    for (long row = first + member_id(); row < end; row += GROUP) {
        source at = AT(const uchar, index, job.offset) + row * job.step;
        long head = job.size == 4 ? *(GLOBAL const int *)at : *(GLOBAL const long *)at;
        choices_in(table)[row] = head;
        bad_row = min(bad_row, head < 0 || head >= table->heads ? row : (long)NO_BAD_ROW);
    }
    if (bad_row != NO_BAD_ROW)
        keep_least(&table->bad_row, (int)bad_row);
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

/* How far ahead of its loads a batch fetches. */
#define FETCH_ROW_BYTES 4096
/* Heads smaller than this in all are taken to be in cache. */
#define CACHED_BYTES (8 << 20)

/* Short rows go in batches. One that is put together in scratch memory leaves it as one run. */
typedef struct {
    long first, end; /* its first row, and the end of the work-item's share */
    int rows, row_bytes;
    GLOBAL const int *choices; /* from the first row on */
    target scratch;
    bool is_large, streaming;
} batch;

/* Lists the rows that chose one of `count` heads, with no branch to mispredict. */
INLINE int list_rows(batch b, int first_head, uint count, short *list) {
    int listed = 0;
    for (int row = 0; row < b.rows; row++) {
        list[listed] = row;
        listed += (uint)(b.choices[row] - first_head) < count;
    }
    return listed;
}

/* The heads of one launch. */
typedef struct {
    int first, count;
    bool are_all;
    target starts[HEADS];
    long row_steps[HEADS];
} head_set;

INLINE source chosen_row(batch b, const head_set *heads, int row) {
    int head = b.choices[row] - heads->first;
    return heads->starts[head] + (b.first + row) * heads->row_steps[head];
}

/* A row moves in units of one size, of which the last two may overlap. */
#define GATHER_ROWS(type)                                                                          \
    for (int row = 0; row < b.rows; row++, line += to_row_step) {                                  \
        typedef type __attribute__((aligned(1))) unit;                                             \
        source from = chosen_row(b, heads, row);                                                   \
        int last = b.row_bytes - sizeof(unit);                                                     \
        if (row < fetched)                                                                         \
            fetch_row(chosen_row(b, heads, row + ahead), b.row_bytes);                             \
        unit start = *(GLOBAL const unit *)from, end = *(GLOBAL const unit *)(from + last);        \
        *(GLOBAL unit *)line = start;                                                              \
        ROLLED for (int at = sizeof(unit); at < last; at += sizeof(unit)) *                        \
            (GLOBAL unit *)(line + at) = *(GLOBAL const unit *)(from + at);                        \
        *(GLOBAL unit *)(line + last) = end;                                                       \
    }

/* The processor cannot foresee which head is next, so rows that are not in cache are fetched. */
NOT_INLINE void gather_batch(batch b, target to, long to_row_step, const head_set *heads) {
    int ahead = FETCH_ROW_BYTES / b.row_bytes + 1;
    if (!heads->are_all) {
        short list[BATCH_ROWS];
        int listed = list_rows(b, heads->first, heads->count, list);
        for (int i = 0; i < listed; i++) {
            fetch_row(chosen_row(b, heads, list[i]), b.row_bytes);
            fetch_row(to + list[i] * to_row_step, b.row_bytes);
        }
        for (int i = 0; i < listed; i++)
            move_row(to + list[i] * to_row_step, chosen_row(b, heads, list[i]), b.row_bytes);
        return;
    }
    bool joins = b.streaming && to_row_step == b.row_bytes;
    target line = joins ? b.scratch : to;
    long fetched = b.is_large ? b.end - b.first - ahead : 0;
    if (b.row_bytes >= 64)
        GATHER_ROWS(uint16)
    else if (b.row_bytes >= 32)
        GATHER_ROWS(uint8)
    else if (b.row_bytes >= 16)
        GATHER_ROWS(uint4)
    else if (b.row_bytes >= 4)
        GATHER_ROWS(uint)
    else
        GATHER_ROWS(uchar)
    if (joins)
        move_run(to, b.scratch, b.rows * b.row_bytes, true);
}

NOT_INLINE void scatter_batch(batch b, target to, source from, long from_row_step, int head) {
    short list[BATCH_ROWS];
    int listed = list_rows(b, head, 1, list);
    if (listed)
        move_run(b.scratch, 0, b.rows * b.row_bytes, false);
    for (int i = 0; i < listed; i++) {
        source row = from + list[i] * from_row_step;
        if (b.is_large)
            fetch_row(row + b.rows * from_row_step, b.row_bytes);
        move_row(b.scratch + list[i] * b.row_bytes, row, b.row_bytes);
    }
    move_run(to, listed ? b.scratch : 0, b.rows * b.row_bytes, b.streaming);
}

INLINE void route_batches(multiplex_job job, GLOBAL table_start *table, target scratch,
                          target merged, const target *buffers) {
    head_set heads = {job.first, job.count, job.count == table->heads};
    for (int i = 0; i < job.count; i++) {
        head_place place = places_in(table)[job.first + i];
        heads.starts[i] = start_of(buffers[i], place, job.first_row);
        heads.row_steps[i] = place.row_step;
    }
    long share = job.runs.rows / get_global_size(0) + 1, step = job.merged.row_step;
    batch b = {.first = share * get_global_id(0),
               .row_bytes = job.runs.width * job.runs.size,
               .scratch = scratch + get_global_id(0) * SCRATCH_BYTES,
               .streaming = job.runs.streaming};
    b.is_large = job.runs.rows * b.row_bytes > CACHED_BYTES / table->heads;
    for (b.end = min(b.first + share, job.runs.rows); b.first < b.end; b.first += b.rows) {
        b.rows = min(job.batch_rows, b.end - b.first);
        b.choices = choices_in(table) + job.first_row + b.first;
        target rows = start_of(merged, job.merged, job.first_row) + b.first * step;
        if (!job.backward)
            gather_batch(b, rows, step, &heads);
        for (int i = 0; job.backward && i < job.count; i++)
            if (heads.starts[i])
                scatter_batch(b, heads.starts[i] + b.first * b.row_bytes, rows, step,
                              job.first + i);
    }
}
#endif

INLINE target piece_in(target buffer, head_place place, long first_row, piece p) {
    return start_of(buffer, place, first_row) + p.row * place.row_step + p.first * place.step;
}

KERNEL multiplex(multiplex_job job, GLOBAL table_start *table, target scratch,
                 target merged EACH_HEAD(PARAMETER)) {
    if (job.count == 0 || table->bad_row != NO_BAD_ROW)
        return;
#if !GPU_SHAPE
    target buffers[HEADS] = {EACH_HEAD(LISTED)};
    if (job.batch_rows) {
        route_batches(job, table, scratch, merged, buffers);
        drain_stores();
        return;
    }
#endif
    GLOBAL const head_place *places = places_in(table) + job.first;
    job.runs.widen = WIDEN_NONE;
    EACH_PIECE(p, job.runs) {
        uint chosen = choices_in(table)[job.first_row + p.row] - job.first;
        target whole = piece_in(merged, job.merged, job.first_row, p);
        if (!job.backward && chosen < job.count) {
            uint wanted = chosen;
            move_piece(whole, job.merged.step,
                       piece_in(HEAD_BUFFER, places[wanted], job.first_row, p), places[wanted].step,
                       job.runs, p);
        }
        for (uint wanted = 0; job.backward && wanted < job.count; wanted++) {
            target buffer = HEAD_BUFFER;
            if (buffer || places[wanted].offset)
                move_piece(piece_in(buffer, places[wanted], job.first_row, p), places[wanted].step,
                           wanted == chosen ? whole : 0,
                           wanted == chosen ? job.merged.step : job.runs.size, job.runs, p);
        }
    }
    drain_stores();
}

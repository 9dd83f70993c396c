/* How a job is cut into units, and how a unit's elements are reached.
 *
 * Along a row, a vector's lanes are neighbouring classes, and a *unit* is a part of one row. ACROSS
 * rows, the lanes are neighbouring rows, and a unit is a part of a *panel* of them. The same loops
 * serve both. */

#define PANEL (ACROSS ? 256 / LANES : 1) /* the most vectors of rows in a unit */
#define SPAN (ACROSS ? 1 : LANES)        /* classes in one vector */

/* A scan reads a *block* twice, from the nearest cache: for its max, then for its sums. A longer
 * one looks for a new max less often. */
#define BLOCK (ACROSS ? 32 : 128 * LANES)

/* In a wide panel, emit gives a vector this many classes before the next vector has its turn. */
#define EMIT_TURN 8

typedef struct {
    const job *job;
    global uchar *workspace, *records, *first_round;
    global uchar *views[VIEWS];
    /* What the loops need of the job, where the compiler can see that no store changes it. */
    formula formula;
    global const real *class_weights;
    long class_stride[VIEWS], row_stride[VIEWS];
    long first_panel, panels_a_line;
    bool keeps_powers;
    global real *powers; /* this thread's: a row's, and then the max that each block's are below */

    global uchar *at[VIEWS]; /* class 0 of the first row */
    long row;                /* the first, within the tile */
    int rows;
    long part, begin, end;
    /* With a margin: each row's label, counted from `begin`, and the logit that stands for it. */
    number label_index[PANEL], label_logit[PANEL];
} unit;

#define WALKER_ARGUMENTS                                                                           \
    const job j, global uchar *logits, global uchar *other, global uchar *output,                  \
        global uchar *workspace, global uchar *records, global uchar *first_round

INLINE void open_units(unit *u, const job *j, global uchar *const *buffers) {
    u->job = j;
    u->workspace = buffers[VIEWS];
    u->records = buffers[VIEWS + 1];
    u->first_round = buffers[VIEWS + 2];
    u->formula = formula_of(FEATURES, j->constants);
    u->keeps_powers = j->phases == (PHASE_SCAN | PHASE_EMIT) && j->scratch_stride > 0;
    u->powers = AT(real, u->workspace, j->scratch + group_id() * j->scratch_stride);
    u->class_weights = AT(real, u->workspace, j->tables.class_weights);
    UNROLLED for (int view = 0; view < VIEWS; view++) {
        u->views[view] = AT(uchar, buffers[view], j->views[view].offset);
        u->class_stride[view] = j->views[view].class_stride;
        u->row_stride[view] = j->views[view].row_strides[0];
    }
}

/* Where one launch scans and emits a row, each exponential is computed once. */
#define CAN_KEEP_POWERS                                                                            \
    (!ACROSS && !(FEATURES & (FEATURE_FROM_OUTPUT | FEATURE_EMIT_LOG_SOFTMAX | FEATURE_MARGIN)))

INLINE bool keeps_powers(const unit *u) {
    return CAN_KEEP_POWERS && u->keeps_powers;
}

INLINE global real *block_max_at(const unit *u, long block) {
    return u->powers + (u->job->width + LANES - 1) / LANES * LANES + block;
}

INLINE int type_of(int view) {
    return view == VIEW_OTHER ? OTHER_TYPE : TYPE;
}

/* A panel keeps to one line, which is a run of the innermost row axis. */
INLINE long panel_of(const unit *u, long row) {
    long line = u->job->row_shape[0];
    return ACROSS ? row / line * u->panels_a_line + row % line / u->job->team : row;
}

INLINE long count_units(unit *u) {
    const job *j = u->job;
    if (j->rows == 0)
        return 0;
    u->panels_a_line = ACROSS ? (j->row_shape[0] + j->team - 1) / j->team : 0;
    u->first_panel = panel_of(u, j->first_row);
    return (panel_of(u, j->first_row + j->rows - 1) - u->first_panel + 1) * j->parts;
}

/* Parts vary slowest across rows, so that a thread reads neighbouring memory. */
NOT_INLINE void place_unit(unit *u, long index, long units) {
    const job *j = u->job;
    long panel = index;
    u->part = 0;
    if (j->parts > 1) {
        panel = ACROSS ? index % (units / j->parts) : index / j->parts;
        u->part = ACROSS ? index / (units / j->parts) : index % j->parts;
    }
    long first = u->first_panel + panel, last = first + 1;
    if (ACROSS) {
        long line = j->row_shape[0], line_start = first / u->panels_a_line * line;
        first = line_start + first % u->panels_a_line * j->team;
        last = min(min(first + j->team, line_start + line), j->first_row + j->rows);
        first = max(first, j->first_row);
    }
    u->row = first - j->first_row;
    u->rows = last - first;
    u->begin = u->part * j->part_length;
    u->end = min(u->begin + j->part_length, j->width);
    long offsets[VIEWS] = {0};
    for (int axis = 0; axis < j->row_axes; axis++) {
        long rest = axis + 1 < j->row_axes ? first / j->row_shape[axis] : 0;
        UNROLLED for (int view = 0; view < VIEWS; view++) {
            offsets[view] += (first - rest * j->row_shape[axis]) * j->views[view].row_strides[axis];
        }
        first = rest;
    }
    UNROLLED for (int view = 0; view < VIEWS; view++) {
        u->at[view] = u->views[view] + offsets[view] * bytes_of(type_of(view));
    }
}

/* Each work-item takes an even run of the units. */
#define EACH_UNIT(u)                                                                               \
    for (long units = count_units(u), index = units * group_id() / group_count(),                  \
              last = units * (group_id() + 1) / group_count();                                     \
         index < last && (place_unit(u, index, units), true); index++)

INLINE int vectors_of(const unit *u) {
    return ACROSS ? (u->rows + LANES - 1) / LANES : 1;
}

/* The first of a vector's rows within the tile, and how many it has. */
INLINE long row_of(const unit *u, int vector) {
    return u->row + vector * LANES;
}

INLINE int rows_of(const unit *u, int vector) {
    return ACROSS ? min(LANES, u->rows - vector * LANES) : 1;
}

INLINE number active_in(const unit *u, int vector) {
    return active_rows(u->job, u->workspace, row_of(u, vector), rows_of(u, vector));
}

/* Where the unit's true classes end. Along an ignored row there are none. */
INLINE long classes_end(const unit *u) {
    return !ACROSS && active_in(u, 0).s0 == 0 ? u->begin : clamp(u->job->count, u->begin, u->end);
}

INLINE long lane_stride(const unit *u, int view) {
    return ACROSS ? u->row_stride[view] : u->class_stride[view];
}

INLINE bool inputs_are_contiguous(const unit *u) {
    return lane_stride(u, VIEW_LOGITS) == 1 &&
           (!(FEATURES & FEATURE_OTHER) || lane_stride(u, VIEW_OTHER) == 1);
}

/* Where one vector of a unit lies. A packed one is whole and contiguous. */
typedef struct {
    int vector; /* of the panel */
    long index; /* of its first class */
    int lanes;
    bool is_contiguous, is_packed;
    bool is_paired, is_odd; /* the odd vector of a pair has the index of the pair's second half */
} site;

/* A vector's classes [begin, end). Those before `packed_end` are in packed vectors. Functions are
 * compiled for each value of is_contiguous, so that the usual loops have nothing of the gathers. */
typedef struct {
    int vector;
    long begin, packed_end, end;
    bool is_contiguous;
} run;

INLINE run run_of(const unit *u, int vector, long begin, long end, bool is_contiguous) {
    bool is_packed = is_contiguous && (!ACROSS || rows_of(u, vector) == LANES);
    run r = {vector, begin, is_packed ? end - ((end - begin) & (SPAN - 1)) : begin, end,
             is_contiguous};
    return r;
}

INLINE site packed_site(run r, long index) {
    site s = {r.vector, index, LANES, true, true};
    return s;
}

INLINE site site_in_batch(run r, long first, int i) {
    site s = {r.vector, first + i * SPAN, LANES, true, true, IN_PAIRS, IN_PAIRS && i % 2};
    return s;
}

INLINE site ragged_site(const unit *u, run r, long index) {
    int lanes = ACROSS ? rows_of(u, r.vector) : min(r.end - index, (long)LANES);
    site s = {r.vector, index, lanes, r.is_contiguous, false};
    return s;
}

/* Runs the statement at each site `s` of a run. It is compiled twice, so that the first loop has
 * none of the second's checks. */
#define AT_EACH_SITE(u, r, s, ...)                                                                 \
    _Pragma("unroll 2") for (long index = (r).begin; index < (r).packed_end; index += SPAN) {      \
        site s = packed_site(r, index);                                                            \
        __VA_ARGS__;                                                                               \
    }                                                                                              \
    ROLLED for (long index = (r).packed_end; index < (r).end; index += SPAN) {                     \
        site s = ragged_site(u, r, index);                                                         \
        __VA_ARGS__;                                                                               \
    }

/* The same with the element `e` that `load` gives at each site, and the standing `there` that
 * `stand` gives of it. A batch passes each of these stages before any of it enters the next. One
 * long chain of operations for each vector would leave the processor waiting. */
#define BATCH 4
#define WITH_EACH_ELEMENT(u, r, s, e, load, there, stand, ...)                                     \
    do {                                                                                           \
        long index = (r).begin;                                                                    \
        ROLLED for (; index + BATCH * SPAN <= (r).packed_end; index += BATCH * SPAN) {             \
            element batch[BATCH];                                                                  \
            standing standings[BATCH];                                                             \
            UNROLLED for (int i = 0; i < BATCH; i++) {                                             \
                site s = site_in_batch(r, index, i);                                               \
                batch[i] = load;                                                                   \
            }                                                                                      \
            UNROLLED for (int i = 0; i < BATCH; i++) {                                             \
                element e = batch[i];                                                              \
                standings[i] = stand;                                                              \
            }                                                                                      \
            UNROLLED for (int i = 0; i < BATCH; i++) {                                             \
                site s = site_in_batch(r, index, i);                                               \
                element e = batch[i];                                                              \
                standing there = standings[i];                                                     \
                __VA_ARGS__;                                                                       \
            }                                                                                      \
        }                                                                                          \
        ROLLED for (; index < (r).end; index += SPAN) {                                            \
            site s = ragged_site(u, r, index);                                                     \
            element e = load;                                                                      \
            standing there = stand;                                                                \
            __VA_ARGS__;                                                                           \
        }                                                                                          \
    } while (0)

INLINE long stride_at(const unit *u, int view, site s) {
    return s.is_contiguous ? 1 : lane_stride(u, view);
}

INLINE global uchar *address_of(const unit *u, int view, site s) {
    long lane = stride_at(u, view, s);
    long index =
        ACROSS ? s.index * u->class_stride[view] + s.vector * LANES * lane : s.index * lane;
    return u->at[view] + index * bytes_of(type_of(view));
}

/* Along a row, a loop prefetches the inputs this many classes on. A scan needs a whole block at
 * once, so one block ahead would leave the end of it no time to arrive. */
#define AHEAD (2 * BLOCK)

/* It also prefetches so many rows on, at class (index >> slowness) + classes.
 *
 * Where emit follows a scan through the cache, memory would be idle during emit and too slow during
 * the scan. So emit fetches the first half of a row that is soon to be scanned, and that scan the
 * second half, each at half of its own pace. */
typedef struct {
    long rows, classes;
    int slowness;
} lookahead;

INLINE lookahead lookahead_of(const unit *u, bool scans) {
    const lookahead next_panel = {u->job->team, 0, 0}, across = {0, scans ? BLOCK : EMIT_TURN, 0};
    if (ACROSS)
        return scans && u->end - u->begin <= BLOCK ? next_panel : across;
    long rows = u->job->rows_ahead;
    const lookahead plain = {0, 2 * AHEAD, 0};
    const lookahead shared = {scans ? 0 : rows, AHEAD + (scans ? u->end : u->begin) / 2, 1};
    return rows ? shared : plain;
}

INLINE void prefetch_inputs(const unit *u, site s, lookahead ahead) {
    site far = s;
    far.index = (s.index >> ahead.slowness) + ahead.classes;
    UNROLLED for (int view = 0; view <= ((FEATURES & FEATURE_OTHER) != 0); view++) {
        int size = bytes_of(type_of(view));
        if (!s.is_packed || (s.is_odd && size == 2))
            continue;
        PREFETCH(address_of(u, view, far) + ahead.rows * u->row_stride[view] * size, SECOND_CACHE);
        if (!ACROSS)
            PREFETCH(address_of(u, view, s) + AHEAD * size, FIRST_CACHE);
    }
}

INLINE number load_at(site s, global const uchar *from, int type, long stride, real fill) {
    if (s.is_paired)
        return load_of_pair(from - s.is_odd * LANES * bytes_of(type), type, s.is_odd);
    return s.is_packed ? load_packed(from, type) : load_lanes(from, type, stride, s.lanes, fill);
}

INLINE number load_view(const unit *u, int view, site s, real fill) {
    return load_at(s, address_of(u, view, s), type_of(view), stride_at(u, view, s), fill);
}

INLINE number load_weights(const unit *u, site s) {
    global const real *from = u->class_weights + s.index;
    if (!(FEATURES & FEATURE_CLASS_WEIGHTS) || ACROSS) {
        number weight = FEATURES & FEATURE_CLASS_WEIGHTS ? *from : 1;
        return s.is_packed ? weight : first_lanes(weight, s.lanes, 0);
    }
    return load_at(s, (global const uchar *)from, REAL_TYPE, 1, 0);
}

INLINE element element_at(const unit *u, site s, number logit) {
    const formula *f = &u->formula;
    number other = HAS(FEATURE_OTHER) ? load_view(u, VIEW_OTHER, s, NO_OTHER) : 0;
    return element_of(f, logit, other, load_weights(u, s));
}

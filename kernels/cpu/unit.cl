/* How a job is cut into units, and how a unit's elements are reached.
 *
 * Along a row, a vector's lanes are neighbouring classes, and a *unit* is a part of one row. ACROSS
 * rows, the lanes are neighbouring rows, and a unit is a part of a *panel* of them. The same loops
 * serve both. */

#define PANEL (ACROSS ? 256 / LANES : 1) /* the most vectors of rows in a unit */
#define SPAN (ACROSS ? 1 : LANES)        /* classes in one vector */

typedef struct {
    const job *job;
    global uchar *workspace, *records, *first_round;
    global uchar *views[VIEWS];
    /* What the loops need of the job, where the compiler can see that no store changes it. */
    formula formula;
    global const real *class_weights;
    long class_stride[VIEWS], row_stride[VIEWS];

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
    u->class_weights = AT(real, u->workspace, j->tables.class_weights);
    UNROLLED for (int view = 0; view < VIEWS; view++) {
        u->views[view] = AT(uchar, buffers[view], j->views[view].offset);
        u->class_stride[view] = j->views[view].class_stride;
        u->row_stride[view] = j->views[view].row_strides[0];
    }
}

INLINE int type_of(int view) {
    return view == VIEW_OTHER ? OTHER_TYPE : TYPE;
}

/* A panel keeps to one line, which is a run of the innermost row axis. */
INLINE long panel_of(const job *j, long row) {
    long line = j->row_shape[0];
    return ACROSS ? row / line * ((line + j->team - 1) / j->team) + row % line / j->team : row;
}

INLINE long count_units(const job *j) {
    if (j->rows == 0)
        return 0;
    return (panel_of(j, j->first_row + j->rows - 1) - panel_of(j, j->first_row) + 1) * j->parts;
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
    long first = panel_of(j, j->first_row) + panel, last = first + 1;
    if (ACROSS) {
        long line = j->row_shape[0], panels_a_line = (line + j->team - 1) / j->team;
        long line_start = first / panels_a_line * line;
        first = line_start + first % panels_a_line * j->team;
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
    for (long units = count_units((u)->job), index = units * group_id() / group_count(),           \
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
    bool is_packed;
} site;

/* A vector's classes [begin, end), of which those before `packed_end` are in packed vectors. */
typedef struct {
    int vector;
    long begin, packed_end, end;
} run;

INLINE run run_of(const unit *u, int vector, long begin, long end, bool is_contiguous) {
    bool is_packed = is_contiguous && (!ACROSS || rows_of(u, vector) == LANES);
    run r = {vector, begin, is_packed ? end - (end - begin) % SPAN : begin, end};
    return r;
}

INLINE site packed_site(run r, long index) {
    site s = {r.vector, index, LANES, true};
    return s;
}

INLINE site ragged_site(const unit *u, run r, long index) {
    site s = {r.vector, index, ACROSS ? rows_of(u, r.vector) : min(r.end - index, (long)LANES)};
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

INLINE global uchar *address_of(const unit *u, int view, site s) {
    long lane = s.is_packed ? 1 : lane_stride(u, view);
    long index =
        ACROSS ? s.index * u->class_stride[view] + s.vector * LANES * lane : s.index * lane;
    return u->at[view] + index * bytes_of(type_of(view));
}

INLINE void prefetch_inputs(const unit *u, site s, long classes_ahead) {
    s.index += classes_ahead;
    UNROLLED for (int view = 0; view <= ((FEATURES & FEATURE_OTHER) != 0); view++) {
        if (s.is_packed)
            PREFETCH(address_of(u, view, s));
    }
}

INLINE number load_view(const unit *u, int view, site s, real fill) {
    global const uchar *from = address_of(u, view, s);
    return s.is_packed ? load_packed(from, type_of(view))
                       : load_lanes(from, type_of(view), lane_stride(u, view), s.lanes, fill);
}

INLINE number load_weights(const unit *u, site s) {
    global const real *from = u->class_weights + s.index;
    if (!(FEATURES & FEATURE_CLASS_WEIGHTS) || ACROSS) {
        number weight = FEATURES & FEATURE_CLASS_WEIGHTS ? *from : 1;
        return s.is_packed ? weight : first_lanes(weight, s.lanes, 0);
    }
    return s.is_packed ? load_packed((global const uchar *)from, REAL_TYPE)
                       : load_lanes((global const uchar *)from, REAL_TYPE, 1, s.lanes, 0);
}

INLINE element element_at(const unit *u, site s, number logit) {
    const formula *f = &u->formula;
    number other = HAS(FEATURE_OTHER) ? load_view(u, VIEW_OTHER, s, NO_OTHER) : 0;
    return element_of(f, logit, other, load_weights(u, s));
}

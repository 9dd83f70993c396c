/* How a job is cut into units, and how a unit's elements are reached.
 * Built with FEATURES, OTHER_TYPE and ACROSS.
 *
 * Along a row, a vector's lanes are neighbouring classes, and a unit is a part of one row. The gpu
 * shape gives it to a work-group, its team. ACROSS rows, the lanes are neighbouring rows, a unit is
 * a part of PANEL vectors of rows, and a team is one work-item. The same loops serve all four. */

#define HAS(feature) ((FEATURES & (feature)) != 0)

/* Across rows, a cpu block is one batch, which must be long enough to pay for its max. A softcap's
 * results must be ready by the time that the batch's exponentials start. */
#if !GPU_SHAPE && (ACROSS || HAS(FEATURE_SOFTCAP))
#undef UNROLL
#define UNROLL (ACROSS ? 8 : 4)
#endif

/* On a GPU, the softcap's values would not fit the registers. */
#if GPU_SHAPE && HAS(FEATURE_SOFTCAP) && UNROLL > 2
#undef UNROLL
#define UNROLL 2
#endif

/* Whether an output is base * e alone, in bf16, and is best made as one power of two. That
 * is as quick as loading a kept power. */
#define IS_ONE_POWER                                                                               \
    (TYPE == TYPE_BF16 && !GPU_SHAPE && !ACROSS && !ROUNDS_TO_BF16 &&                              \
     !HAS(FEATURE_DENSE | FEATURE_OTHER | FEATURE_EMIT_READS_LOGITS | FEATURE_WITHOUT_POWERS))
#define CAN_KEEP_POWERS (!GPU_SHAPE && !ACROSS && !HAS(FEATURE_WITHOUT_POWERS) && !IS_ONE_POWER)
/* Under a large loss scale, a probability that underflows can still make a gradient. Powers that
 * may do so are computed 2^LIFT too large. */
#define LIFT                                                                                       \
    ((TYPE == TYPE_F32 || TYPE == TYPE_BF16) && !HAS(FEATURE_FROM_SOFTMAX | FEATURE_EMIT_OUTPUT)   \
         ? 40                                                                                      \
         : 0)
#define UNLIFT (1 / (real)(1L << LIFT))
#define TEAM (ACROSS ? 1 : GROUP)
#define PANEL (ACROSS && !GPU_SHAPE ? PANEL_ROWS / LANES : 1)
#define SPAN (ACROSS ? 1 : LANES) /* classes in one vector */
#define STEP (TEAM * SPAN)        /* classes from a member's vector to its next */
#define BATCH (UNROLL * STEP)     /* classes whose loads are in flight together */

typedef struct {
    const job *job;
    global uchar *workspace;
    global const real *class_weights;
    /* What the loops need of the job, where the compiler can see that no store changes it. */
    real numbers[NUMBERS];
    long class_stride[VIEWS], row_stride[VIEWS];
    global uchar *at[VIEWS]; /* class 0 of the first row */
    global real *powers;     /* of the row, if they are kept */
    long row;                /* the first, within the tile */
    int rows;
    long part, begin, end;
    int member;
} unit;

/* One vector of a unit. A packed one is whole, contiguous, and aligned as the shape requires. */
typedef struct {
    int vector; /* of the panel */
    long class;
    int lanes;
    bool packed;
} spot;

INLINE unit first_unit(const job *j, global uchar *workspace, global const real *class_weights) {
    unit u = {j, workspace, class_weights};
    UNROLLED for (int i = 0; i < NUMBERS; i++) {
        u.numbers[i] = JOIN(as_, REAL)((REAL_BITS)j->numbers[i]);
    }
    UNROLLED for (int view = 0; view < VIEWS; view++) {
        u.class_stride[view] = j->views[view].class_stride;
        u.row_stride[view] = j->views[view].row_strides[0];
    }
    u.member = TEAM > 1 ? get_local_id(0) : 0;
    return u;
}

INLINE record_gains gains_of(const unit *u) {
    record_gains gains = {u->numbers[NUMBER_GAIN], u->numbers[NUMBER_TEACHER_GAIN]};
    return gains;
}

OUTLINED void merge_records(record *restrict into, const record *restrict from,
                            const unit *restrict u) {
    record_merge(into, *from, FEATURES, gains_of(u));
}

INLINE int type_of(int view) {
    return view == VIEW_OTHER ? OTHER_TYPE : TYPE;
}

/* A panel keeps to one line, which is a run of the innermost row axis. */
INLINE long panel_of(const job *j, long row) {
    long line = j->row_shape[0], width = PANEL > 1 ? j->panel_rows : LANES;
    return ACROSS ? row / line * ((line + width - 1) / width) + row % line / width : row;
}

INLINE long count_units(const job *j) {
    if (j->rows == 0)
        return 0;
    return (panel_of(j, j->first_row + j->rows - 1) - panel_of(j, j->first_row) + 1) * j->parts;
}

/* Parts vary slowest across rows, so that neighbouring work-items read neighbouring memory. */
OUTLINED void place_unit(unit *u, long index, long units, global uchar *const *tensors) {
    const job *j = u->job;
    long panels = units / j->parts;
    long first = panel_of(j, j->first_row) + (ACROSS ? index % panels : index / j->parts);
    long last = first + 1;
    if (ACROSS) {
        long line = j->row_shape[0], width = PANEL > 1 ? j->panel_rows : LANES,
             across = (line + width - 1) / width;
        long line_start = first / across * line;
        first = line_start + first % across * width;
        last = min(min(first + width, line_start + line), j->first_row + j->rows);
        first = max(first, j->first_row);
    }
    u->row = first - j->first_row;
    u->rows = last - first;
    u->part = ACROSS ? index / panels : index % j->parts;
    u->begin = u->part * j->part_length;
    u->end = min(u->begin + j->part_length, j->width);
    long offsets[VIEWS] = {j->views[0].offset, j->views[1].offset, j->views[2].offset};
    for (int axis = 0; axis < j->row_axes; axis++) {
        long rest = axis + 1 < j->row_axes ? first / j->row_shape[axis] : 0;
        UNROLLED for (int view = 0; view < VIEWS; view++) {
            offsets[view] += (first - rest * j->row_shape[axis]) * j->views[view].row_strides[axis];
        }
        first = rest;
    }
    UNROLLED for (int view = 0; view < VIEWS; view++) {
        u->at[view] = tensors[view] + offsets[view] * bytes_of(type_of(view));
    }
}

/* The units of this work-item's team. A cpu work-item takes a run of them; gpu teams take turns. */
typedef struct {
    long next, end, step, units;
} share;

INLINE share share_of(const job *j) {
    long units = count_units(j), teams = TEAM > 1 ? get_num_groups(0) : get_global_size(0);
    long team = TEAM > 1 ? get_group_id(0) : get_global_id(0);
    share turns = {team, units, teams, units};
    share run = {units * team / teams, units * (team + 1) / teams, 1, units};
    return GPU_SHAPE ? turns : run;
}

INLINE bool next_unit(unit *u, share *s, global uchar *const *tensors) {
    if (s->next >= s->end)
        return false;
    place_unit(u, s->next, s->units, tensors);
    long line = u->job->powers == POWERS_BY_ROW ? u->row : get_global_id(0);
    u->powers =
        (global real *)(u->job->powers == POWERS_IN_PLACE
                            ? u->at[VIEW_LOGITS]
                            : u->workspace + u->job->powers_at + line * u->job->powers_pitch);
    s->next += s->step;
    return true;
}

#define EACH_UNIT(u, tensors) for (share s = share_of((u)->job); next_unit(u, &s, tensors);)

INLINE bool keeps_powers(const unit *u) {
    return CAN_KEEP_POWERS && u->job->powers != POWERS_NOT_KEPT;
}

INLINE void team_barrier(void) {
    if (TEAM > 1)
        barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
}

INLINE int vectors_of(const unit *u) {
    return PANEL == 1 ? 1 : (u->rows + LANES - 1) / LANES;
}

INLINE int whole_vectors_of(const unit *u) {
    return ACROSS ? min(PANEL, u->rows / LANES) : 1;
}

INLINE int rows_of(const unit *u, int vector) {
    return ACROSS ? min(LANES, u->rows - vector * LANES) : 1;
}

INLINE long lane_stride(const unit *u, int view) {
    return ACROSS ? u->row_stride[view] : u->class_stride[view];
}

INLINE spot spot_at(const unit *u, int vector, long class, long end, bool packed) {
    int lanes =
        ACROSS ? (class < end ? rows_of(u, vector) : 0) : clamp(end - class, 0L, (long)LANES);
    spot s = {vector, class, packed ? LANES : lanes, packed};
    return s;
}

INLINE global uchar *address_of(const unit *u, int view, spot s) {
    long lane = s.packed ? 1 : lane_stride(u, view);
    long index =
        ACROSS ? s.class * u->class_stride[view] + s.vector * LANES * lane : s.class * lane;
    return u->at[view] + index * bytes_of(type_of(view));
}

/* Classes from `class` up to the view's next vector boundary; across rows, 0 only if every vector
 * is on one. */
INLINE int misalignment(const unit *u, int view, long class) {
    size_t first = (size_t)u->at[view] / bytes_of(type_of(view));
    return (ACROSS ? first | u->class_stride[view] : -(first + class)) & (LANES - 1);
}

INLINE bool is_packed(const unit *u, int view, long class) {
    return lane_stride(u, view) == 1 && (!GPU_SHAPE || misalignment(u, view, class) == 0);
}

INLINE bool inputs_packed(const unit *u, long class) {
    return is_packed(u, VIEW_LOGITS, class) &&
           (!HAS(FEATURE_OTHER) || is_packed(u, VIEW_OTHER, class));
}

/* Whether vector `i` of a batch starts a cache line's worth of a view. */
INLINE bool starts_line(spot s, int i, int view) {
    return s.packed && (ACROSS || i * LANES * bytes_of(type_of(view)) % 64 == 0);
}

INLINE void prefetch_inputs(const unit *u, spot s, int i, long rows, long classes) {
    s.class += classes;
    UNROLLED for (int view = 0; view <= HAS(FEATURE_OTHER); view++) {
        if (starts_line(s, i, view))
            PREFETCH(address_of(u, view, s) + rows * u->row_stride[view] * bytes_of(type_of(view)));
    }
}

/* What the kernel reads at one spot. Lanes past the end are masked classes of no weight. */
typedef struct {
    vec logit, other, weight;
    vec value, slope; /* the logit as the record sees it, and the softcap's slope there */
    vec power;        /* where it was kept */
} elements;

#define NO_LOGIT (HAS(FEATURE_FROM_SOFTMAX) ? 0 : -INFINITY)
#define NO_OTHER (HAS(FEATURE_TEACHER) ? -INFINITY : 0)

INLINE vec load_view(const unit *u, int view, spot s, real fill) {
    global const uchar *from = address_of(u, view, s);
    return s.packed  ? load_packed(from, type_of(view))
           : s.lanes ? load_lanes(from, type_of(view), lane_stride(u, view), s.lanes, fill)
                     : fill;
}

INLINE vec load_weights(const unit *u, spot s) {
    global const real *from = u->class_weights + s.class;
    if (!HAS(FEATURE_CLASS_WEIGHTS) || ACROSS) {
        vec weight = HAS(FEATURE_CLASS_WEIGHTS) && s.lanes ? *from : 1;
        return s.packed ? weight : first_lanes(weight, s.lanes, 0);
    }
    return s.packed ? in_lane_order(VECTOR(vload)(0, from))
                    : load_lanes((global const uchar *)from, REAL_TYPE, 1, s.lanes, 0);
}

/* A logit as the record sees it. */
INLINE vec transformed(const unit *u, vec logit, vec *slope) {
    return HAS(FEATURE_SOFTCAP) ? capped(logit, u->numbers[NUMBER_CAP_SCALE], slope) : logit;
}

INLINE elements load_elements(const unit *u, spot s) {
    elements e = {load_view(u, VIEW_LOGITS, s, NO_LOGIT), 0, load_weights(u, s)};
    e.value = transformed(u, e.logit, &e.slope);
    if (HAS(FEATURE_OTHER))
        e.other = load_view(u, VIEW_OTHER, s, NO_OTHER);
    return e;
}

INLINE elements load_for_emit(const unit *u, spot s, bool kept) {
    elements e = load_elements(u, s);
    global const uchar *from = (global const uchar *)(u->powers + s.class);
    if (kept)
        e.power =
            s.packed ? load_packed(from, REAL_TYPE) : load_lanes(from, REAL_TYPE, 1, s.lanes, 0);
    return e;
}

INLINE void keep_power(const unit *u, spot s, vec power) {
    if (s.packed)
        store_packed((global uchar *)(u->powers + s.class), REAL_TYPE, narrow(power, REAL_TYPE),
                     false);
    else
        store_reals(u->powers + s.class, s.lanes, power);
}

/* The target's dense part is dense_unit * dense_target. A loop multiplies by the first only once.
 */
INLINE real dense_unit(const unit *u) {
    return HAS(FEATURE_SOFT_TARGETS) ? 1 : u->numbers[NUMBER_UNIFORM];
}

INLINE vec dense_target(const unit *u, elements e) {
    if (!HAS(FEATURE_SOFT_TARGETS))
        return e.weight;
    vec q = u->numbers[NUMBER_SOFT] * e.other + u->numbers[NUMBER_UNIFORM];
    return e.weight * (HAS(FEATURE_SMOOTHING) ? q : e.other);
}

/* For a product with the exponential of d, which must be 0 at a masked class. */
INLINE vec unmasked(const unit *u, vec d) {
    return higher(u->numbers[NUMBER_NEGLIGIBLE], d);
}

/* Line `line` of a [line][row] table in the workspace, at one vector's rows. */
INLINE global real *table_at(const unit *u, long table, long line, int vector) {
    return (global real *)(u->workspace + table) + line * u->job->rows + u->row + vector * LANES;
}

INLINE per_row load_table(const unit *u, long table, long line, int vector) {
    global const real *from = table_at(u, table, line, vector);
    return OF_ROWS(ACROSS
                       ? load_lanes((global const uchar *)from, REAL_TYPE, 1, rows_of(u, vector), 0)
                       : *from);
}

INLINE void store_table(const unit *u, long table, long line, int vector, per_row value) {
    global real *to = table_at(u, table, line, vector);
    if (ACROSS)
        store_reals(to, rows_of(u, vector), value);
    else
        *to = ((vec)value).s0;
}

/* Where the unit's true classes end. Along an ignored row there are none. */
INLINE long classes_end(const unit *u) {
    bool ignored =
        HAS(FEATURE_TERMS) && !ACROSS && *table_at(u, u->job->terms_at, TERM_ACTIVE, 0) == 0;
    return ignored ? u->begin : clamp(u->job->count, u->begin, u->end);
}

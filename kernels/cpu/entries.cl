/* A vector of a unit's labels: one entry of each row across rows, or several of the one row. */

typedef struct {
    long first, stride; /* in the [row][entry] tables */
    int vector, lanes;
} entries;

#define EACH_ENTRIES(u, vector, e)                                                                 \
    for (entries e = entries_at(u, vector, 0); e.lanes > 0;                                        \
         e = entries_at(u, vector, e.first + SPAN - row_of(u, vector) * entries_a_row(u)))

INLINE long entries_a_row(const unit *u) {
    return FEATURES & FEATURE_ONE_LABEL ? 1 : u->job->tables.entries;
}

INLINE entries entries_at(const unit *u, int vector, long entry) {
    long left = u->begin < u->end ? entries_a_row(u) - entry : 0;
    entries e = {row_of(u, vector) * entries_a_row(u) + entry, ACROSS ? entries_a_row(u) : 1,
                 vector, ACROSS && left > 0 ? rows_of(u, vector) : min(left, (long)LANES)};
    return e;
}

/* A lane's class, or -1 if that is not in this unit. */
INLINE long class_in(const unit *u, entries e, int lane) {
    long index = AT(long, u->workspace, u->job->tables.classes)[e.first + lane * e.stride];
    return (ulong)(index - u->begin) < (ulong)(u->end - u->begin) ? index : -1;
}

INLINE long element_index(const unit *u, entries e, int lane, long index, int view) {
    return index * u->class_stride[view] +
           (ACROSS ? (e.vector * LANES + lane) * u->row_stride[view] : 0);
}

/* The entries that lie in this unit. The other lanes have a mass of 0. */
typedef struct {
    element element;
    number logit, slope; /* label_logit's */
    number index;        /* counted from the unit's first class, or negative */
    number mass;
} labels;

INLINE number apply_label_logit(const unit *u, entries e, number logit, number *slope) {
    real logits[LANES], slopes[LANES];
    *slope = 1;
    if (!(FEATURES & FEATURE_MARGIN))
        return logit;
    VECTOR(vstore)(logit, 0, logits);
    ROLLED for (int lane = 0; lane < LANES; lane++) {
        slopes[lane] = 1;
        if (lane < e.lanes)
            logits[lane] = label_logit(&u->formula, logits[lane], &slopes[lane]);
    }
    *slope = VECTOR(vload)(0, slopes);
    return VECTOR(vload)(0, logits);
}

/* Returns whether there are any. Across rows, a branch on each would be mispredicted, so the other
 * lanes read the unit's first class. */
NOT_INLINE bool gather_labels(const unit *restrict u, entries e, labels *restrict found) {
    const formula *f = &u->formula;
    stored logit = {0, 0, 0}, other = {0, 0, 0};
    number weight = 1, indices = -1;
    bool some = false;
    for (int lane = 0; lane < e.lanes; lane++) {
        long index = class_in(u, e, lane), read = max(index, u->begin);
        if (!ACROSS && index < 0)
            continue;
        some |= index >= 0;
        ((real *)&indices)[lane] = index - u->begin;
        read_lane(&logit, lane, u->at[VIEW_LOGITS], element_index(u, e, lane, read, VIEW_LOGITS),
                  TYPE);
        if (HAS(FEATURE_OTHER))
            read_lane(&other, lane, u->at[VIEW_OTHER], element_index(u, e, lane, read, VIEW_OTHER),
                      OTHER_TYPE);
        if (HAS(FEATURE_CLASS_WEIGHTS) && index >= 0)
            ((real *)&weight)[lane] = u->class_weights[index];
    }
    found->index = indices;
    if (!some)
        return false;
    global const uchar *masses =
        (global const uchar *)(AT(real, u->workspace, u->job->tables.masses) + e.first);
    number mass = HAS(FEATURE_ONE_LABEL) ? 1 : load_lanes(masses, REAL_TYPE, e.stride, e.lanes, 0);
    found->mass = found->index >= 0 ? mass : 0;
    found->logit = apply_label_logit(u, e, widen(logit, TYPE), &found->slope);
    found->element = element_of(f, found->logit, widen(other, OTHER_TYPE), weight);
    return true;
}

/* The same. Along a row, one label needs no gather: it goes to all lanes, and counts in the first.
 */
INLINE bool find_labels(const unit *u, entries e, labels *found) {
    const formula *f = &u->formula;
    if (ACROSS || !HAS(FEATURE_ONE_LABEL) || HAS(FEATURE_OTHER | FEATURE_MARGIN))
        return gather_labels(u, e, found);
    long index = class_in(u, e, 0);
    if (index < 0)
        return false;
    global const uchar *at =
        u->at[VIEW_LOGITS] + index * u->class_stride[VIEW_LOGITS] * bytes_of(TYPE);
    number logit = widen(load_some(at, TYPE, 1), TYPE).s0;
    found->element =
        element_of(f, logit, 0, HAS(FEATURE_CLASS_WEIGHTS) ? u->class_weights[index] : 1);
    found->mass = first_lanes(1, 1, 0);
    found->slope = 1;
    return true;
}

/* Holds the outputs at the entries' classes until the rest of the unit is written. A row's other
 * parts hold theirs in the same table, whose entries have room for a stored element. */
INLINE void hold_outputs(const unit *u, entries e, number values) {
    global uchar *held = (global uchar *)(AT(real, u->workspace, u->job->tables.held) + e.first);
    stored s = narrow(values, TYPE);
    for (int lane = 0; lane < e.lanes; lane++)
        if (u->job->parts == 1 || class_in(u, e, lane) >= 0)
            write_lane(&s, lane, held + lane * e.stride * sizeof(real), 0, TYPE);
}

INLINE void release_outputs(const unit *u, entries e) {
    global uchar *held = (global uchar *)(AT(real, u->workspace, u->job->tables.held) + e.first);
    for (int lane = 0; lane < e.lanes; lane++) {
        long index = class_in(u, e, lane);
        stored s;
        if (index < 0)
            continue;
        read_lane(&s, 0, held + lane * e.stride * sizeof(real), 0, TYPE);
        write_lane(&s, 0, u->at[VIEW_OUTPUT], element_index(u, e, lane, index, VIEW_OUTPUT), TYPE);
    }
}

/* A vector of a unit's labels: one entry of each row across rows, or several of the one row. */

typedef struct {
    long first, stride; /* in the [row][entry] tables */
    int vector, lanes;
} entries;

INLINE entries entries_at(const unit *u, int vector, long entry) {
    long a_row = u->job->entries;
    entries e = {(u->row + vector * LANES) * a_row + entry, ACROSS ? a_row : 1, vector,
                 ACROSS ? rows_of(u, vector) : min((long)LANES, a_row - entry)};
    return e;
}

INLINE global uchar *entry_numbers(const unit *u, entries e, int which) {
    const job *j = u->job;
    return u->workspace + j->entries_at + (which * j->rows * j->entries + e.first) * sizeof(real);
}

INLINE vec load_entries(const unit *u, entries e, int which) {
    return load_lanes(entry_numbers(u, e, which), REAL_TYPE, e.stride, e.lanes, 0);
}

/* A lane's class, or -1 if that is not in this unit. */
INLINE long entry_class(const unit *u, entries e, int lane) {
    long class =
        ((global const long *)(u->workspace + u->job->classes_at))[e.first + lane * e.stride];
    return class >= u->begin && class < u->end ? class : -1;
}

INLINE long entry_index(const unit *u, entries e, int lane, long class, int view) {
    return class * u->class_stride[view] +
           (ACROSS ? (e.vector * LANES + lane) * u->row_stride[view] : 0);
}

/* The elements at the entries' classes. Returns whether any is in this unit; `owned` has 1 in the
 * lanes that are. Across rows, a branch on that would be mispredicted, so the other lanes read the
 * unit's first class. */
INLINE bool gather_entries(const unit *u, entries e, bool kept, elements *found, vec *owned) {
    stored logit = {0, 0, 0}, other = {0, 0, 0};
    vec weight = 1, power = 0, flags = 0;
    bool some = false;
    EACH_LANE(lane, e.lanes) {
        long class = entry_class(u, e, lane), place = max(class, u->begin);
        if (!ACROSS && class < 0)
            continue;
        some |= class >= 0;
        ((real *)&flags)[lane] = class >= 0;
        read_lane(&logit, lane, u->at[VIEW_LOGITS], entry_index(u, e, lane, place, VIEW_LOGITS),
                  TYPE);
        if (HAS(FEATURE_OTHER))
            read_lane(&other, lane, u->at[VIEW_OTHER], entry_index(u, e, lane, place, VIEW_OTHER),
                      OTHER_TYPE);
        if (HAS(FEATURE_CLASS_WEIGHTS) && class >= 0)
            ((real *)&weight)[lane] = u->class_weights[class];
        if (kept)
            ((real *)&power)[lane] = u->powers[class];
    }
    if (!some)
        return false;
    found->logit = widen(logit, TYPE);
    found->value = transformed(u, found->logit, &found->slope);
    found->other = widen(other, OTHER_TYPE);
    found->weight = in_lane_order(weight);
    found->power = in_lane_order(power);
    *owned = in_lane_order(flags);
    return true;
}

/* Holds the outputs at the entries' classes until the rest of the unit is written. A row's other
 * parts hold theirs in the same table. */
INLINE void hold_outputs(const unit *u, entries e, vec values) {
    stored s = narrow(values, REAL_TYPE);
    EACH_LANE(lane, e.lanes) {
        if (u->job->parts == 1 || entry_class(u, e, lane) >= 0)
            write_lane(&s, lane, entry_numbers(u, e, ENTRY_OUTPUT), lane * e.stride, REAL_TYPE);
    }
}

INLINE void scatter_outputs(const unit *u, entries e) {
    stored held = {0, 0, 0};
    bool some = false;
    EACH_LANE(lane, e.lanes) {
        some |= entry_class(u, e, lane) >= 0;
        if (u->job->parts == 1 || entry_class(u, e, lane) >= 0)
            read_lane(&held, lane, entry_numbers(u, e, ENTRY_OUTPUT), lane * e.stride, REAL_TYPE);
    }
    if (!some)
        return;
    stored s = narrow(tame(widen(held, REAL_TYPE)), TYPE);
    EACH_LANE(lane, e.lanes) {
        long class = entry_class(u, e, lane);
        if (class >= 0)
            write_lane(&s, lane, u->at[VIEW_OUTPUT], entry_index(u, e, lane, class, VIEW_OUTPUT),
                       TYPE);
    }
}

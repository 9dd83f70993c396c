/* Each unit's largest logits, best first: job.entries of them a unit, along rows.
 *
 * They are kept in a heap with the worst at its root. Few logits beat that, so the team only looks
 * for vectors that hold one, and its first member inserts them. */

typedef struct {
    global real *values;
    global long *classes;
    long size;
} heap;

#define NO_CLASS LONG_MAX

INLINE bool is_worse(real value, long class, real other_value, long other_class) {
    return (value < other_value) | ((value == other_value) & (class > other_class));
}

/* Puts an entry in the root's place, in a heap of the first `size`. */
INLINE void replace_root(heap h, long size, real value, long class) {
    long at = 0;
    for (long child = 1; child < size; child = 2 * at + 1) {
        long next = min(child + 1, size - 1);
        child += is_worse(h.values[next], h.classes[next], h.values[child], h.classes[child]);
        if (!is_worse(h.values[child], h.classes[child], value, class))
            break;
        h.values[at] = h.values[child];
        h.classes[at] = h.classes[child];
        at = child;
    }
    h.values[at] = value;
    h.classes[at] = class;
}

INLINE vec load_logits(const unit *u, long class, long end, bool packed) {
    return load_view(u, VIEW_LOGITS, spot_at(u, 0, class, end, packed), -INFINITY);
}

/* Whether a member's block may hold a new entry. Its classes come after the heap's, so a tie loses.
 */
INLINE bool is_promising(heap h, const unit *u, long class, long end, bool packed) {
    vec top = -INFINITY;
    UNROLLED for (int i = 0; i < UNROLL; i++) {
        top = higher(load_logits(u, class + i * STEP, end, packed), top);
    }
    return h.classes[0] == NO_CLASS || any_above(top, h.values[0]);
}

INLINE void insert_block(heap h, const unit *u, long class, long end) {
    for (int i = 0; i < UNROLL && class < end; i++, class += STEP) {
        vec logits = in_lane_order(load_logits(u, class, end, false));
        real least = h.values[0];
        if (!any(logits >= least))
            continue;
        EACH_LANE(lane, min((long)LANES, end - class)) {
            real value = ((const real *)&logits)[lane];
            if (value >= least && is_worse(h.values[0], h.classes[0], value, class + lane))
                replace_root(h, h.size, value, class + lane);
        }
    }
}

INLINE void select_unit(heap h, const unit *u, local int *promising) {
    long end = clamp(u->job->count, u->begin, u->end);
    bool packed = inputs_packed(u, u->begin);
    for (long i = u->member; i < h.size; i += TEAM) {
        h.values[i] = -INFINITY;
        h.classes[i] = NO_CLASS;
    }
    team_barrier();
    for (long first = u->begin; first < end; first += BATCH) {
        long class = first + u->member * SPAN;
        promising[u->member] = packed && first + BATCH <= end
                                   ? is_promising(h, u, class, end, true)
                                   : is_promising(h, u, class, end, false);
        team_barrier();
        for (int member = 0; u->member == 0 && member < TEAM; member++)
            if (promising[member])
                insert_block(h, u, first + member * SPAN, end);
        team_barrier();
    }
    for (long last = h.size - 1; u->member == 0 && last > 0; last--) {
        real value = h.values[last];
        long class = h.classes[last];
        h.values[last] = h.values[0];
        h.classes[last] = h.classes[0];
        replace_root(h, last, value, class);
    }
}

kernel __attribute__((reqd_work_group_size(GROUP, 1, 1))) void
topk(const job j, global uchar *logits, global uchar *workspace) {
    local int promising[TEAM];
    global uchar *const tensors[VIEWS] = {logits, 0, 0};
    unit u = first_unit(&j, workspace, 0);
    EACH_UNIT(&u, tensors) {
        long first = (u.row * j.parts + u.part) * j.entries;
        heap h = {(global real *)(workspace + j.entries_at) + first,
                  (global long *)(workspace + j.classes_at) + first, j.entries};
        select_unit(h, &u, promising);
    }
}

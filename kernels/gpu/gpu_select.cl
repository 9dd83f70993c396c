/* Select: a row's job.k largest logits, by one group in one pass.
 *
 * Members add to a *list* whatever beats a bound. When the list is full it is sorted and cut to k,
 * and its last becomes the bound. A list holds 2k or more, so each sort is paid for by k new
 * logits. The order of logits is total, so the result does not depend on which member comes first.
 */

typedef struct {
    real logit;
    long at; /* its class in the shard */
} choice;

INLINE bool is_better(choice a, choice b) {
    return a.logit > b.logit || (a.logit == b.logit && a.at < b.at);
}

enum {
    NEAR_SLOTS = 2048, /* in the group's memory */
    FEWEST_SLOTS = 128,
    SLOTS_A_CANDIDATE = 8 /* more would mean fewer sorts, but longer ones */
};

/* A list too long for the group's memory keeps only classes, two in each of the row's candidates.
 */
typedef struct {
    LOCAL real *near_logits;
    LOCAL long *near_classes;
    LOCAL uint *tickets; /* slots asked for, which may be more than there are */
    GLOBAL job_candidate *candidates;
    track logits;
    long k;
    uint slots;
    bool is_near;
} list;

INLINE GLOBAL job_int *far_slot(const list *l, uint slot) {
    return slot < l->k ? &l->candidates[slot].index : &l->candidates[slot - l->k].value;
}

INLINE choice get_choice(const list *l, uint slot) {
    choice c;
    c.at = l->is_near ? l->near_classes[slot] : *far_slot(l, slot);
    c.logit = l->is_near ? l->near_logits[slot] : load_element(l->logits, TYPE, c.at);
    return c;
}

INLINE void put_choice(const list *l, uint slot, choice c) {
    if (l->is_near)
        l->near_logits[slot] = c.logit, l->near_classes[slot] = c.at;
    else
        *far_slot(l, slot) = c.at;
}

/* Offers the classes from `at` to `end`. Returns the one that found the list full, or `end`. */
INLINE long offer_classes(const list *l, choice bound, long at, long end) {
    ROLLED for (; at < end; at++) {
        choice c = {load_element(l->logits, TYPE, at), at};
        if (!is_better(c, bound))
            continue;
        uint slot = take_ticket(l->tickets);
        if (slot >= l->slots)
            break;
        put_choice(l, slot, c);
    }
    return at;
}

/* The class at which pack 0 would start, if it were whole. Packs lie on vectors. */
INLINE long pack_origin(const list *l) {
    return (classes_to_boundary(l->logits) + LANES - 1) % LANES - (LANES - 1);
}

/* Goes through the member's packs from class `next` on, and returns where to go on after a sort.
 * A whole pack is passed over if its largest logit would not do. */
STAGE long offer_packs(const list *l, choice bound, long next, long count) {
    const long origin = pack_origin(l), step = GROUP * LANES;
    ROLLED for (long first = next - (next - origin) % LANES; first < count;
                first += UNROLL * step) {
        uint promising = (1u << UNROLL) - 1; /* a bit for each pack */
        if (l->logits.stride == 1 && first >= 0 && first + LANES <= count) {
            pack packs[UNROLL];
            track from = track_from(l->logits, TYPE, first);
            EACH(i, UNROLL) {
                bool is_whole = first + i * step + LANES <= count;
                packs[i] = load_pack(from, TYPE, FORM_ALIGNED, is_whole ? i * GROUP : 0);
            }
            EACH(i, UNROLL) {
                choice top = {largest_lane(&packs[i], TYPE, FORM_ALIGNED, -INFINITY), first};
                if (first + i * step + LANES <= count && !is_better(top, bound))
                    promising &= ~(1u << i);
            }
        }
        ROLLED for (int i = 0; promising >> i; i++) {
            long at = first + i * step, end = clamped(at + LANES, 0, count);
            if (!(promising >> i & 1))
                continue;
            long stop = offer_classes(l, bound, clamped(at > next ? at : next, 0, end), end);
            if (stop < end)
                return stop;
        }
    }
    return count;
}

/* One stage of a bitonic sort that orders every pair the same way, and so takes any length. The
 * first stage of a merge into runs of `run` pairs each slot with its mirror image. */
STAGE void sort_stage(const list *l, uint length, ulong run, uint apart, int member) {
    ROLLED for (uint pair = member;; pair += GROUP) {
        uint low = 2 * pair - (pair & (apart - 1));
        uint high = low ^ (apart == run / 2 ? (uint)(run - 1) : apart);
        if (low >= length)
            break;
        if (high >= length)
            continue;
        choice first = get_choice(l, low), second = get_choice(l, high);
        if (is_better(second, first)) {
            put_choice(l, low, second);
            put_choice(l, high, first);
        }
    }
}

/* The whole group must call this. It passes at least one barrier. */
INLINE void sort_list(const list *l, uint length) {
    ulong run = 2;
    uint apart = 1;
    do {
        sort_stage(l, length, run, apart, member_id());
        group_barrier();
        run = apart > 1 ? run : 2 * run;
        apart = apart > 1 ? apart / 2 : (uint)(run / 2);
    } while (run / 2 < length);
}

STAGE void store_candidates(const job *j, const list *l, uint length, int member) {
    const formula f = formula_of(FEATURES, j->constants);
    ROLLED for (long slot = member; slot < l->k; slot += GROUP) {
        choice c = {-INFINITY, NO_CLASS};
        if (slot < length)
            c = get_choice(l, (uint)slot);
        job_candidate made = {bits_of_real(c.logit),
                              bits_of_real(element_of(&f, c.logit, 0, 1).value),
                              slot < length ? j->start + c.at : NO_CLASS};
        l->candidates[slot] = made;
    }
}

INLINE void select_row(const job *j, const list *l) {
    choice bound = {-INFINITY, NO_CLASS};
    long next = pack_origin(l) + member_id() * LANES;
    uint length = 0, asked;
    do {
        if (member_id() == 0)
            *l->tickets = length;
        group_barrier();
        next = offer_packs(l, bound, next, j->count);
        group_barrier();
        asked = *l->tickets;
        length = asked < l->slots ? asked : l->slots;
        sort_list(l, length);
        length = length < l->k ? length : (uint)l->k;
        if (asked > l->slots)
            bound = get_choice(l, length - 1);
    } while (asked > l->slots);
    store_candidates(j, l, length, member_id());
}

KERNEL select_best(const job j, GLOBAL uchar *logits, GLOBAL uchar *other, GLOBAL uchar *output,
                   GLOBAL uchar *workspace, GLOBAL uchar *records, GLOBAL uchar *first_round) {
    SHARED real near_logits[NEAR_SLOTS];
    SHARED long near_classes[NEAR_SLOTS];
    SHARED uint tickets;
    list l = {near_logits, near_classes, &tickets};
    l.k = j.k;
    l.is_near = 2 * j.k <= NEAR_SLOTS;
    l.slots = l.is_near ? FEWEST_SLOTS : (uint)(2 * j.k);
    while (l.slots < NEAR_SLOTS && l.slots < SLOTS_A_CANDIDATE * j.k)
        l.slots *= 2;
    ROLLED for (long row = group_id(); row < j.rows; row += group_count()) {
        l.logits = find_track(&j, VIEW_LOGITS, logits, row, 0);
        l.candidates = AT(job_candidate, records, j.records.offset) + row * j.k;
        select_row(&j, &l);
    }
}

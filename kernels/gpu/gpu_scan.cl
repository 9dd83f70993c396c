/* Scan: each member makes a record of its share of a unit, and the team merges them. */

/* Sums are made in three levels, so that no long run of small terms meets a large total: a batch,
 * a *stretch* of this many batches, and a unit. */
enum { STRETCH_BATCHES = 64 };

/* So that the record may take in this logit and this element of the other tensor. */
INLINE void raise_maxima(const formula *f, record *r, real logit, real other) {
    if (HAS(FEATURE_FROM_OUTPUT | FEATURE_SECOND_ROUND))
        return;
    real teacher_max = r->field[FIELD_TEACHER_MAX];
    record_rebase(f, r, fmax(r->field[FIELD_MAX], element_of(f, logit, 0, 1).value),
                  HAS(FEATURE_TEACHER) ? fmax(teacher_max, other) : teacher_max);
}

INLINE void offer_best(record *r, const job *j, const unit *u, real logit, int at) {
    ulong whole = (ulong)(j->start + u->begin + at);
    record_keep_best(r, logit, (real)(uint)(whole / CLASS_SPLIT),
                     (real)(uint)(whole % CLASS_SPLIT));
}

/* The batch's lowest class that holds `logit`. */
INLINE int find_in_batch(const batch *b, const unit *u, span s, int form, real logit) {
    const int lanes = lanes_of(form), count = batch_packs(form) * lanes;
    uint found = 0;
    EACH(back, count) {
        int at = count - 1 - back;
        found = lane_value(&b->logits[at / lanes], TYPE, at % lanes) == logit ? at : found;
    }
    return class_of(s, form, b->index[0] + found / lanes * u->team) + found % lanes;
}

/* The largest logit that a member has met, at its lowest class. */
typedef struct {
    real logit;
    int at;
} best_so_far;

INLINE void scan_batch(const formula *f, record *r, best_so_far *best, const unit *u, span s,
                       int form, int first) {
    batch b;
    load_batch(&b, u, s, form, first);
    real top = -INFINITY, other_top = -INFINITY;
    EACH(i, batch_packs(form)) {
        top = largest_lane(&b.logits[i], TYPE, form, top);
        if (HAS(FEATURE_TEACHER))
            other_top = largest_lane(&b.other[i], OTHER_TYPE, form, other_top);
    }
    raise_maxima(f, r, top, other_top);
    if (HAS(FEATURE_ARGMAX) && top > best->logit) {
        best->logit = top;
        best->at = find_in_batch(&b, u, s, form, top);
    }
    record sums = *r;
    record_clear_sums(f, &sums);
    record *into = TYPE == TYPE_F64 ? r : &sums; /* f64 has bits to spare, and no registers */
    EACH(i, batch_packs(form)) {
        if (!in_batch(u, s, form, first, i))
            continue;
        element elements[LANES];
        unpack(elements, f, u, s, form, &b, i);
        EACH(lane, lanes_of(form)) {
            record_scan(f, into, elements[lane], SCAN_PRECISION);
        }
    }
    if (into != r)
        record_add(f, r, &sums);
}

/* The earlier stretches wait in the member's seat, which saves their registers. */
INLINE void scan_packs(const formula *f, record *r, const job *j, const unit *u, span s, int form,
                       LOCAL real *seat) {
    const int step = batch_packs(form) * u->team, packs = packs_of(s, form);
    ROLLED for (int first = u->member; first < packs;) {
        int stop = first + STRETCH_BATCHES * step < packs ? first + STRETCH_BATCHES * step : packs;
        best_so_far best = {-INFINITY, 0};
        record stretch = *r;
        record_clear_sums(f, &stretch);
        leave_record(seat, r);
        ROLLED for (; first < stop; first += step) {
            scan_batch(f, &stretch, &best, u, s, form, first);
        }
        take_record(r, seat);
        record_rebase(f, r, stretch.field[FIELD_MAX], stretch.field[FIELD_TEACHER_MAX]);
        record_add(f, r, &stretch);
        if (HAS(FEATURE_ARGMAX))
            offer_best(r, j, u, best.logit, best.at);
    }
}

/* Under a margin the label has another logit, so the unit is walked on each side of it. */
STAGE void scan_classes(const formula *f, record *r, const job *j, const unit *u,
                        LOCAL real *seat) {
    if (!u->is_active)
        return;
    const int skipped = HAS(FEATURE_MARGIN) ? entry_class(j, u, 0) : -1;
    ROLLED for (int is_after = skipped < 0; is_after <= 1; is_after++) {
        span s = span_of(u, is_after ? skipped + 1 : 0, is_after ? u->begin_padding : skipped,
                         VIEW_LOGITS, true);
        scan_packs(f, r, j, u, s, FORM_SINGLE, seat);
        if (HAS_BODIES)
            scan_packs(f, r, j, u, s, FORM_ALIGNED, seat);
    }
}

STAGE void scan_labels(const formula *f, record *r, const job *j, const unit *u) {
    EACH_ENTRY(j, u, entry) {
        int at = entry_class(j, u, entry);
        if (at < 0)
            continue;
        label found = load_label(f, u, at);
        if (HAS(FEATURE_MARGIN)) {
            raise_maxima(f, r, found.logit, found.e.other);
            record_scan(f, r, found.e, SCAN_PRECISION);
            if (HAS(FEATURE_ARGMAX))
                offer_best(r, j, u, found.logit, at);
        }
        label_scan(f, r, found.e, entry_mass(j, u, entry));
    }
}

/* Adds the unit to `r`, in every member. The whole group must call this. */
INLINE void scan_unit(const formula *f, record *r, const job *j, const unit *u, LOCAL real *seat) {
    group_barrier();
    scan_classes(f, r, j, u, seat);
    /* The sums over many labels are relative to the unit's maxima, which must be known first. */
    if (HAS(FEATURE_MANY_LABELS)) {
        merge_team(f, r, j, u, seat);
        if (u->member > 0)
            record_clear_sums(f, r);
    }
    if (HAS(FEATURE_LABELS))
        scan_labels(f, r, j, u);
    merge_team(f, r, j, u, seat);
}

/* Scan: one read of a unit, leaving a record for each of its rows. */

#define SCAN_DEGREE (bytes_of(TYPE) == 2 ? DEGREE_FINE : DEGREE_FULL)

/* Sums are kept in three levels, so that none has many terms: a block, a stretch of this many
 * blocks, and a part, whose length the host bounds. */
#define STRETCH_BLOCKS 64

/* Along a row, every lane holds the row's max, and the lanes' sums are added at the end. */
INLINE vec row_max(vec v) {
    return ACROSS ? v : lanes_max(v);
}

INLINE vec row_sum(vec v) {
    return ACROSS ? v : lanes_sum(v);
}

INLINE void note_best(record *r, const unit *u, const elements *block, vec top, long class) {
    record found;
    vec best = row_max(larger(top, -INFINITY)), earliest = -BLOCK;
    UNROLLED for (int i = 0; i < UNROLL; i++) {
        vec offset = (real)(i * STEP) + (ACROSS ? 0 : lane_numbers());
        earliest = block[i].logit == best ? larger(-offset, earliest) : earliest;
    }
    class += u->job->start;
    found.field[FIELD_BEST] = best;
    found.field[FIELD_BEST_HIGH] = (real)(class / CLASS_SPLIT);
    found.field[FIELD_BEST_LOW] = (real)(class % CLASS_SPLIT) - row_max(earliest);
    record_keep_best(r, &found);
}

/* Adds one vector to `sums`, relative to the maxima in `r`. `value` is the transformed logit. */
INLINE void scan_vector(record *sums, const record *r, const unit *u, elements e, vec value,
                        bool packed) {
    vec *f = sums->field;
    real gain = number(u, NUMBER_GAIN), teacher_gain = number(u, NUMBER_TEACHER_GAIN);
    vec d = value - r->field[FIELD_MAX];
    /* Of a log-softmax, only the target's mass is needed. */
    vec power = HAS(FEATURE_FROM_OUTPUT) ? value : power_of_two(d * (gain * LOG2_E), SCAN_DEGREE);
    f[FIELD_SUM] += power;
    if (HAS(FEATURE_DENSE)) {
        vec q = dense_target(u, e);
        bool positive = packed && !HAS(FEATURE_SOFT_TARGETS | FEATURE_CLASS_WEIGHTS);
        f[FIELD_DENSE] = positive ? f[FIELD_DENSE] + q * d : add_weighted(f[FIELD_DENSE], q, d);
        f[FIELD_DENSE_MASS] += q;
    }
    if (HAS(FEATURE_ENTROPY))
        f[FIELD_MOMENT] = add_weighted(f[FIELD_MOMENT], power, d);
    if (HAS(FEATURE_PRODUCT))
        f[FIELD_CROSS] += power * e.other;
    if (HAS(FEATURE_TEACHER)) {
        vec taught = (e.other - r->field[FIELD_TEACHER_MAX]) * teacher_gain;
        vec teacher_power = power_of_two(taught * LOG2_E, DEGREE_FULL), gap = taught - d * gain;
        f[FIELD_TEACHER_SUM] += teacher_power;
        f[FIELD_CROSS] = HAS(FEATURE_FORWARD_KL) ? add_weighted(f[FIELD_CROSS], teacher_power, gap)
                                                 : add_weighted(f[FIELD_CROSS], power, -gap);
    }
}

/* UNROLL vectors, loaded together. A new max is rare, so it is a branch. */
INLINE void scan_block(record *r, const unit *u, int vector, long class, long end, bool packed) {
    elements block[UNROLL];
    vec values[UNROLL], slope, top, raw_top, teacher_top;
    UNROLLED for (int i = 0; i < UNROLL; i++) {
        block[i] = load_elements(u, spot_at(u, vector, class + i * STEP, end, packed));
        values[i] = transformed(u, block[i].logit, &slope);
        top = i ? larger(values[i], top) : values[i];
        raw_top = i ? larger(block[i].logit, raw_top) : block[i].logit;
        teacher_top = i ? larger(block[i].other, teacher_top) : block[i].other;
    }
    vec max = r->field[FIELD_MAX], teacher_max = r->field[FIELD_TEACHER_MAX];
    if (!HAS(FEATURE_FROM_OUTPUT) &&
        (any_above(top, max) || (HAS(FEATURE_TEACHER) && any_above(teacher_top, teacher_max))))
        record_rebase(r, FEATURES, gains_of(u), row_max(larger(top, max)),
                      row_max(larger(teacher_top, teacher_max)));
    if (HAS(FEATURE_ARGMAX) && any_above(raw_top, r->field[FIELD_BEST]))
        note_best(r, u, block, raw_top, class);
    record sums = record_empty(0);
    UNROLLED for (int i = 0; i < UNROLL; i++) {
        scan_vector(&sums, r, u, block[i], values[i], packed);
    }
    record_add(r, &sums, FEATURES & ~FEATURE_LABELS);
}

/* Adds the classes [begin, end) to `totals`. `packed` says that whole vectors are. */
INLINE void scan_stretch(record *totals, const unit *u, long begin, long end, bool packed) {
    record records[PANEL];
    for (int v = 0; v < vectors_of(u); v++) {
        records[v] = totals[v];
        EACH_FIELD(i) {
            records[v].field[i] = record_adds(i) ? 0 : totals[v].field[i];
        }
    }
    long class = begin + u->member * SPAN;
    if (!ACROSS && packed)
        for (; class + BLOCK - STEP + SPAN <= end; class += BLOCK)
            scan_block(&records[0], u, 0, class, end, true);
    for (; class < end; class += BLOCK) {
        int v = 0;
        if (ACROSS && packed && class + BLOCK <= end)
            for (; v < min(PANEL, u->rows / LANES); v++)
                scan_block(&records[PANEL == 1 ? 0 : v], u, v, class, end, true);
        for (; v < vectors_of(u); v++)
            scan_block(&records[PANEL == 1 ? 0 : v], u, v, class, end, false);
    }
    for (int v = 0; v < vectors_of(u); v++)
        record_merge(&totals[v], records[v], FEATURES, gains_of(u));
}

/* Leaves each member's records in `totals`, which start empty. */
INLINE void scan_classes(record *totals, const unit *u, long end) {
    /* The gpu shape takes a short first stretch, up to a vector boundary. The cpu shape does not,
     * so that its sums do not depend on the address. */
    long head = GPU_SHAPE && !ACROSS ? misalignment(u, VIEW_LOGITS, u->begin) : 0;
    bool packed = inputs_packed(u, u->begin + head);
    for (long begin = u->begin; begin < end;) {
        long stop = min(end, begin + (head ? head : STRETCH_BLOCKS * BLOCK));
        scan_stretch(totals, u, begin, stop, packed && !head);
        begin = stop;
        head = 0;
    }
    EACH_FIELD(i) {
        if (!ACROSS && record_adds(i))
            totals[0].field[i] = lanes_sum(totals[0].field[i]);
    }
}

/* Adds the labels that lie in the unit, once the record has its final max. */
INLINE void scan_labels(record *r, const unit *u, int vector) {
    for (long entry = 0; entry < u->job->entries; entry += SPAN) {
        entries e = entries_at(u, vector, entry);
        elements found;
        vec owned, slope;
        if (!gather_entries(u, e, &found, &owned))
            continue;
        vec weight = weighted(owned, load_entries(u, e, ENTRY_WEIGHT));
        vec d = transformed(u, found.logit, &slope) - r->field[FIELD_MAX];
        r->field[FIELD_LABEL] += row_sum(weighted(weight, d));
        r->field[FIELD_LABEL_MASS] += row_sum(weight);
    }
}

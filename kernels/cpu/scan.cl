/* Scan: one read of a unit from memory, leaving a record for each of its rows. Along a row, all
 * lanes of a record have the same maxima, and each has its own sums until the end. */

/* Sums are kept in three levels, so that none has many terms: a block, a stretch, and a part, whose
 * length the host bounds. */
#define STRETCH (64 * BLOCK)

/* Along a row, a label with a margin is never in a packed vector. */
INLINE number logits_at(const unit *u, site s) {
    const formula *f = &u->formula;
    number logit = load_view(u, VIEW_LOGITS, s, NO_LOGIT);
    if (!HAS(FEATURE_MARGIN) || (s.is_packed && !ACROSS))
        return logit;
    number index = (real)(s.index - u->begin) + (ACROSS ? 0 : lane_numbers());
    return index == u->label_index[s.vector] ? u->label_logit[s.vector] : logit;
}

INLINE number row_max(number v) {
    return ACROSS ? v : lanes_max(v);
}

/* Two chains hide the comparison's latency. */
INLINE number top_of(const unit *u, run block, int view) {
    number top = -INFINITY, other_top = -INFINITY;
    long shorts = (block.packed_end - block.begin) / SHORTS * SHORTS;
    if (!ACROSS && bytes_of(type_of(view)) == 2 && shorts > 0) {
        global const uchar *first = address_of(u, view, packed_site(block, block.begin));
        top = top_of_shorts(first, shorts, type_of(view));
        block.begin += shorts;
    }
    AT_EACH_SITE(u, block, s, {
        number value = view == VIEW_LOGITS ? logits_at(u, s) : load_view(u, view, s, -INFINITY);
        number raised = larger(value, other_top);
        other_top = top;
        top = raised;
    });
    return larger(top, other_top);
}

INLINE void note_best(record *r, const unit *u, run block, number best) {
    number earliest = -BLOCK, place = ACROSS ? 0 : -lane_numbers();
    AT_EACH_SITE(u, block, s, {
        earliest = larger(logits_at(u, s) == best ? place : -BLOCK, earliest);
        place -= SPAN;
    });
    long first = block.begin + u->job->start;
    record_keep_best(r, best, (real)(first / CLASS_SPLIT),
                     (real)(first % CLASS_SPLIT) - row_max(earliest));
}

/* Raises the record's maxima to the block's. */
INLINE void raise_maxima(record *r, const unit *u, run block) {
    const formula *f = &u->formula;
    number raw_top = top_of(u, block, VIEW_LOGITS), top = element_of(f, raw_top, 0, 1).value;
    number max = r->field[FIELD_MAX], teacher_max = r->field[FIELD_TEACHER_MAX];
    number teacher_top = HAS(FEATURE_TEACHER) ? top_of(u, block, VIEW_OTHER) : teacher_max;
    if (any_above(top, max) || (HAS(FEATURE_TEACHER) && any_above(teacher_top, teacher_max)))
        record_rebase(f, r, row_max(larger(top, max)),
                      HAS(FEATURE_TEACHER) ? row_max(larger(teacher_top, teacher_max)) : 0);
    if (HAS(FEATURE_ARGMAX) && any_above(raw_top, r->field[FIELD_BEST]))
        note_best(r, u, block, row_max(raw_top));
}

INLINE void scan_block(record *r, const unit *u, run block, bool keeps) {
    const formula *f = &u->formula;
    if (!HAS(FEATURE_FROM_OUTPUT))
        raise_maxima(r, u, block);
    lookahead ahead = lookahead_of(u, true);
    record sums = *r;
    record_clear_sums(f, &sums);
    if (keeps)
        *block_max_at(u, block.begin / BLOCK) = r->field[FIELD_MAX].s0;
    WITH_EACH_ELEMENT(u, block, s, e, element_at(u, s, logits_at(u, s)), there,
                      standing_of(f, &sums, e, -(real)0, SCAN_PRECISION), {
                          record_scan_given(f, &sums, e, there);
                          if (keeps)
                              *(global loose_number *)(u->powers + s.index) = there.power;
                          prefetch_inputs(u, s, ahead);
                      });
    record_add(f, r, &sums);
}

INLINE void scan_stretch(record *records, const unit *u, long begin, long end, bool is_contiguous,
                         bool keeps) {
    while (begin < end) {
        long stop = min(end, begin + BLOCK), label = u->begin + (long)u->label_index[0].s0;
        bool ends_at_label =
            (FEATURES & FEATURE_MARGIN) && !ACROSS && label >= begin && label < stop;
        long label_vector = label - (label - begin) % LANES;
        stop = ends_at_label ? min(stop, label_vector + LANES) : stop;
        ROLLED for (int v = 0; v < vectors_of(u); v++) {
            run block = run_of(u, v, begin, stop, is_contiguous);
            if (ends_at_label)
                block.packed_end = min(block.packed_end, label_vector);
            scan_block(&records[v], u, block, keeps);
        }
        begin = stop;
    }
}

#define SCANNER(name, is_contiguous, keeps)                                                        \
    NOT_INLINE void name(record *restrict records, const unit *restrict u, long begin, long end) { \
        scan_stretch(records, u, begin, end, is_contiguous, keeps);                                \
    }

SCANNER(scan_contiguous, true, false)
SCANNER(scan_keeping_powers, true, true)
SCANNER(scan_strided, false, false)

INLINE void find_margins(unit *u, int vector) {
    entries e = entries_at(u, vector, 0);
    labels found;
    find_labels(u, e, &found);
    u->label_index[vector] = ACROSS ? found.index : found.index.s0;
    u->label_logit[vector] = ACROSS ? found.logit : found.logit.s0;
}

/* Adds the labels that lie in the unit, and leaves a row's sums in all of its lanes. */
INLINE void close_record(record *r, const unit *u, int vector) {
    const formula *f = &u->formula;
    labels found;
    if (HAS(FEATURE_LABELS)) {
        EACH_ENTRIES(u, vector, e) {
            if (find_labels(u, e, &found))
                label_scan(f, r, found.element, found.mass);
        }
    }
    EACH_FIELD(i) {
        if (!ACROSS && record_adds(i, FEATURES))
            r->field[i] = lanes_sum(r->field[i]);
    }
}

/* `records` have no sums yet. */
INLINE void scan_unit(record *records, unit *u) {
    const formula *f = &u->formula;
    for (int v = 0; HAS(FEATURE_MARGIN) && v < vectors_of(u); v++)
        find_margins(u, v);
    for (long begin = u->begin, end = classes_end(u); begin < end; begin += STRETCH) {
        record earlier[PANEL];
        for (int v = 0; begin > u->begin && v < vectors_of(u); v++) {
            earlier[v] = records[v];
            record_clear_sums(f, &records[v]);
        }
        long stop = min(end, begin + STRETCH);
        if (!inputs_are_contiguous(u))
            scan_strided(records, u, begin, stop);
        else if (keeps_powers(u))
            scan_keeping_powers(records, u, begin, stop);
        else
            scan_contiguous(records, u, begin, stop);
        for (int v = 0; begin > u->begin && v < vectors_of(u); v++)
            record_merge(f, &records[v], earlier[v]);
    }
    for (int v = 0; v < vectors_of(u); v++)
        close_record(&records[v], u, v);
}

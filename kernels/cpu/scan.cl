/* Scan: one read of a unit from memory, leaving a record for each of its rows. */

#define SCAN_DEGREE (bytes_of(TYPE) == 2 ? DEGREE_FINE : DEGREE_FULL)

/* A block is read twice, from registers or the nearest cache: for its max, then for its sums. A
 * longer one looks for a new max less often. This is its length in batches of UNROLL vectors. */
#define BLOCK_BATCHES (GPU_SHAPE || ACROSS ? 1 : 128 / UNROLL)
#define BLOCK (BLOCK_BATCHES * BATCH)

/* Sums are kept in three levels, so that none has many terms: a block, a stretch of this many
 * blocks, and a part, whose length the host bounds. */
#define STRETCH_BLOCKS 64

/* `count` batches from `class`. A batch that is not packed is a single vector. */
typedef struct {
    int vector, count;
    long class, end;
    bool packed;
} block;

#define EACH_BATCH(b, first)                                                                       \
    ROLLED for (long first = (b).class, left = (b).count; left > 0;                                \
                left--, first += (b).packed ? BATCH : STEP)
#define EACH_OF_BATCH(b, i) UNROLLED for (int i = 0; i < UNROLL; i++) if (i == 0 || (b).packed)

INLINE spot block_spot(const unit *u, block b, long class) {
    return spot_at(u, b.vector, class, b.end, b.packed);
}

INLINE per_row row_max(vec v) {
    return OF_ROWS(ACROSS ? v : lanes_max(v));
}

INLINE per_row row_sum(vec v) {
    return OF_ROWS(ACROSS ? v : lanes_sum(v));
}

INLINE vec block_top(const unit *u, block b, int view) {
    vec tops[2] = {-INFINITY, -INFINITY}; /* two chains hide the comparison's latency */
    EACH_BATCH(b, first) {
        EACH_OF_BATCH(b, i) {
            vec value = load_view(u, view, block_spot(u, b, first + i * STEP), -INFINITY);
            tops[i % 2] = higher(value, tops[i % 2]);
        }
    }
    return higher(tops[0], tops[1]);
}

INLINE void note_best(record *r, const unit *u, block b, per_row best) {
    record found;
    vec earliest = -BLOCK, offset = ACROSS ? 0 : -lane_numbers();
    EACH_BATCH(b, first) {
        EACH_OF_BATCH(b, i) {
            vec logit = load_view(u, VIEW_LOGITS, block_spot(u, b, first + i * STEP), -INFINITY);
            earliest = higher(logit == best ? offset : -BLOCK, earliest);
            offset -= STEP;
        }
    }
    long class = b.class + u->job->start;
    found.field[FIELD_BEST] = best;
    found.field[FIELD_BEST_HIGH] = (real)(class / CLASS_SPLIT);
    found.field[FIELD_BEST_LOW] = (real)(class % CLASS_SPLIT) - row_max(earliest);
    record_keep_best(r, &found);
}

/* Raises the record's maxima to the block's. */
INLINE void scan_tops(record *r, const unit *u, block b) {
    vec raw_top = block_top(u, b, VIEW_LOGITS), slope, top = transformed(u, raw_top, &slope);
    vec max = r->field[FIELD_MAX], teacher_max = record_teacher_max(r, FEATURES);
    vec teacher_top = HAS(FEATURE_TEACHER) ? block_top(u, b, VIEW_OTHER) : teacher_max;
    if (any_above(top, max) || (HAS(FEATURE_TEACHER) && any_above(teacher_top, teacher_max)))
        record_rebase(r, FEATURES, gains_of(u), row_max(higher(top, max)),
                      row_max(higher(teacher_top, teacher_max)));
    if (HAS(FEATURE_ARGMAX) && any_above(raw_top, r->field[FIELD_BEST]))
        note_best(r, u, b, row_max(raw_top));
}

/* A weight of 0 wins over a masked class's infinity. */
INLINE vec add_product(vec sum, vec weight, vec value) {
    return weight * (weight == 0 ? 0 : value) + sum;
}

/* Adds one vector to the sums `f`, relative to the maxima in `r`. */
INLINE void scan_vector(vec *f, const record *r, const unit *u, elements e, spot s, bool keeps) {
    real gain = u->numbers[NUMBER_GAIN], teacher_gain = u->numbers[NUMBER_TEACHER_GAIN];
    vec d = e.value - r->field[FIELD_MAX];
    exponent t = {d, gain * LOG2_E, keeps ? LIFT : 0};
    /* Of a log-softmax, only the target's mass is needed. */
    vec power = HAS(FEATURE_FROM_OUTPUT) ? e.value : power_of(t, SCAN_DEGREE);
    if (keeps)
        keep_power(u, s, power);
    /* Where nothing else needs the power, its last product and this sum are one instruction. */
    if (keeps || HAS(FEATURE_FROM_OUTPUT | FEATURE_ENTROPY | FEATURE_PRODUCT | FEATURE_REVERSE_KL))
        f[FIELD_SUM] += power;
    else
        f[FIELD_SUM] = add_power(f[FIELD_SUM], 1, t, SCAN_DEGREE);
    if (HAS(FEATURE_DENSE)) {
        vec q = dense_target(u, e);
        bool positive = s.packed && !HAS(FEATURE_SOFT_TARGETS | FEATURE_CLASS_WEIGHTS);
        f[FIELD_DENSE] = positive ? f[FIELD_DENSE] + q * d : add_product(f[FIELD_DENSE], q, d);
        f[FIELD_DENSE_MASS] += q;
    }
    if (HAS(FEATURE_ENTROPY))
        f[FIELD_MOMENT] += power * unmasked(u, d);
    if (HAS(FEATURE_PRODUCT))
        f[FIELD_CROSS] += power * e.other;
    if (HAS(FEATURE_TEACHER)) {
        vec taught = (e.other - r->field[FIELD_TEACHER_MAX]) * teacher_gain;
        vec teacher_power = power_of(natural(taught, 1), DEGREE_FULL), gap = taught - d * gain;
        f[FIELD_TEACHER_SUM] += teacher_power;
        f[FIELD_CROSS] = HAS(FEATURE_FORWARD_KL) ? add_product(f[FIELD_CROSS], teacher_power, gap)
                                                 : add_product(f[FIELD_CROSS], power, -gap);
    }
}

INLINE void scan_sums(record *r, const unit *u, block b, bool keeps) {
    vec sums[RECORD_LENGTH];
    EACH_FIELD(i) {
        sums[i] = NOTHING;
    }
    EACH_BATCH(b, first) {
        elements batch[UNROLL];
        EACH_OF_BATCH(b, i) {
            batch[i] = load_elements(u, block_spot(u, b, first + i * STEP));
        }
        EACH_OF_BATCH(b, i) {
            spot s = block_spot(u, b, first + i * STEP);
            scan_vector(sums, r, u, batch[i], s, keeps);

            /* What is searched for a max next; a short row's successor would come too late. */
            prefetch_inputs(u, s, i, !keeps ? 0 : u->end < 1024 ? 4 : 1, keeps ? 0 : BLOCK);
        }
    }
    EACH_FIELD(i) {
        bool lifted =
            i == FIELD_SUM || i == FIELD_MOMENT || (i == FIELD_CROSS && !HAS(FEATURE_FORWARD_KL));
        if (record_adds(i) && record_uses(i, FEATURES & ~FEATURE_LABELS))
            r->field[i] +=
                row_sum(sums[i]) * (keeps && lifted                             ? UNLIFT
                                    : i == FIELD_DENSE || i == FIELD_DENSE_MASS ? dense_unit(u)
                                                                                : 1);
    }
}

/* Powers can be kept only when the row's max is known, so in a pass of their own. */
typedef enum { TOPS_AND_SUMS, TOPS, SUMS_AND_POWERS } pass;

INLINE void scan_block(record *r, const unit *u, block b, pass p) {
    p = CAN_KEEP_POWERS ? p : TOPS_AND_SUMS;
    if (p != SUMS_AND_POWERS && !HAS(FEATURE_FROM_OUTPUT))
        scan_tops(r, u, b);
    if (p != TOPS && !b.packed)
        scan_sums(r, u, b, p == SUMS_AND_POWERS);
    else if (p == SUMS_AND_POWERS)
        scan_sums(r, u, b, true);
    else if (p == TOPS_AND_SUMS)
        scan_sums(r, u, b, false);
}

/* The two forms of a block. Each is compiled once. */
OUTLINED void scan_packed(record *restrict r, const unit *restrict u, int vector, long class,
                          int batches, pass p) {
    scan_block(r, u, (block){vector, BLOCK_BATCHES == 1 ? 1 : batches, class, 0, true}, p);
}

OUTLINED void scan_ragged(record *restrict r, const unit *restrict u, int vector, long class,
                          long end, pass p) {
    int vectors = min((end - class + STEP - 1) / STEP, (long)BLOCK_BATCHES * UNROLL);
    scan_block(r, u, (block){vector, vectors, class, end, false}, p);
}

/* Adds the classes [begin, end) to `records`. `packed` says that whole vectors are. */
INLINE void scan_stretch(record *records, const unit *u, long begin, long end, bool packed,
                         pass p) {
    for (long class = begin + u->member * SPAN; class < end;) {
        int batches = packed ? min((end - class + STEP - SPAN) / BATCH, (long)BLOCK_BATCHES) : 0;
        int v = 0;
        for (; batches > 0 && v < whole_vectors_of(u); v++)
            scan_packed(&records[PANEL == 1 ? 0 : v], u, v, class, batches, p);
        for (; v < vectors_of(u); v++)
            scan_ragged(&records[PANEL == 1 ? 0 : v], u, v, class, end, p);
        class += batches > 0 ? batches * BATCH : BLOCK;
    }
}

/* Adds the unit's classes to each member's records, which have no sums yet. */
OUTLINED void scan_pass(record *restrict records, const unit *restrict u, pass p) {
    /* The gpu shape takes a short first stretch, up to a vector boundary. The cpu shape does not,
     * so that its sums do not depend on the address. */
    long head = GPU_SHAPE && !ACROSS ? misalignment(u, VIEW_LOGITS, u->begin) : 0;
    bool packed = inputs_packed(u, u->begin + head);
    for (long begin = u->begin, end = classes_end(u); begin < end;) {
        long stop = min(end, begin + (head ? head : STRETCH_BLOCKS * BLOCK));
        record earlier[PANEL];
        for (int v = 0; begin > u->begin && v < vectors_of(u); v++) {
            earlier[v] = records[v];
            EACH_FIELD(i) {
                records[v].field[i] = record_adds(i) ? 0 : earlier[v].field[i];
            }
        }
        scan_stretch(records, u, begin, stop, packed && !head, p);
        for (int v = 0; begin > u->begin && v < vectors_of(u); v++)
            merge_records(&records[v], &earlier[v], u);
        begin = stop;
        head = 0;
    }
}

/* Adds the labels that lie in the unit, once the record has its final max. */
OUTLINED void scan_labels(record *restrict r, const unit *restrict u, int vector) {
    for (long entry = 0; HAS(FEATURE_LABELS) && entry < u->job->entries; entry += SPAN) {
        entries e = entries_at(u, vector, entry);
        elements found;
        vec owned;
        if (!gather_entries(u, e, false, &found, &owned))
            continue;
        vec weight = add_product(NOTHING, owned, load_entries(u, e, ENTRY_WEIGHT));
        vec d = found.value - r->field[FIELD_MAX];
        r->field[FIELD_LABEL] += row_sum(add_product(NOTHING, weight, d));
        r->field[FIELD_LABEL_MASS] += row_sum(weight);
    }
}

INLINE void scan_classes(record *records, const unit *u) {
    if (keeps_powers(u)) {
        scan_pass(records, u, TOPS);
        store_table(u, u->job->maxima_at, 0, 0, records->field[FIELD_MAX]);
        scan_labels(records, u, 0); /* before their logits may be overwritten */
    }
    scan_pass(records, u, keeps_powers(u) ? SUMS_AND_POWERS : TOPS_AND_SUMS);
}

/* For an emit whose powers have been overwritten since the scan. */
INLINE void restore_powers(const unit *u) {
    record unused = record_empty(LOWEST);
    unused.field[FIELD_MAX] = load_table(u, u->job->maxima_at, 0, 0);
    scan_pass(&unused, u, SUMS_AND_POWERS);
}

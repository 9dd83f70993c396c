/* The kernel of the loss and the softmax. One launch scans a tile, emits it, or does both, so a
 * variant is one build whatever the rows and ranks. */

#define FIELDS record_fields(FEATURES)

INLINE record load_member(local const real *shared, int member) {
    record r = record_empty(LOWEST);
    EACH_FIELD(i) {
        if (i < FIELDS)
            r.field[i] = shared[i * TEAM + member];
    }
    return r;
}

INLINE void store_member(local real *shared, int member, const record *r) {
    EACH_FIELD(i) {
        if (i < FIELDS)
            shared[i * TEAM + member] = r->field[i].s0;
    }
}

/* Gives every member the merge of the first `members` members' records. */
INLINE void merge_team(record *r, const unit *u, local real *shared, int members) {
    store_member(shared, u->member, r);
    team_barrier();
    for (int apart = members / 2; apart > 0; apart /= 2) {
        if (u->member < apart) {
            record merged = load_member(shared, u->member);
            record_merge(&merged, load_member(shared, u->member + apart), FEATURES, gains_of(u));
            store_member(shared, u->member, &merged);
        }
        team_barrier();
    }
    *r = load_member(shared, 0);
}

/* Merges the records that the workspace holds for one vector's rows. */
INLINE void load_records(record *r, const unit *u, int vector) {
    for (long part = 0; part < u->job->stored_parts; part++) {
        record kept = record_empty(LOWEST);
        EACH_FIELD(i) {
            if (i < FIELDS)
                kept.field[i] = load_table(u, u->job->records_at, part * FIELDS + i, vector);
        }
        if (part == 0)
            *r = kept;
        else
            record_merge(r, kept, FEATURES, gains_of(u));
    }
}

INLINE void keep_record(const record *r, const unit *u, int vector) {
    EACH_FIELD(i) {
        if (i < FIELDS)
            store_table(u, u->job->records_at, u->part * FIELDS + i, vector, r->field[i]);
    }
}

/* Every member reaches every barrier: a phase that is off only has nothing between them. */
INLINE void run_unit(const unit *u, local real *shared) {
    bool scans = u->job->phases & PHASE_SCAN, emits = u->job->phases & PHASE_EMIT;
    bool labels = emits && HAS(FEATURE_LABELS) && !HAS(FEATURE_EMIT_OUTPUT);
    long end = classes_end(u);
    record records[PANEL];
    factors row_factors[PANEL];
    for (int v = 0; v < vectors_of(u); v++) {
        records[v] = record_empty(LOWEST);
        if (u->member == 0)
            load_records(&records[v], u, v);
    }
    if (scans)
        scan_classes(records, u, end);
    if (TEAM > 1)
        merge_team(records, u, shared, scans ? TEAM : 1);
    for (int v = 0; v < vectors_of(u); v++) {
        bool keeps = (u->job->phases & PHASE_KEEP) && u->member == 0;
        if (keeps && scans && HAS(FEATURE_LABELS))
            scan_labels(&records[v], u, v);
        if (keeps)
            keep_record(&records[v], u, v);
        if (emits)
            row_factors[v] = factors_of(&records[v], u, v);
        if (labels)
            compute_labels(&row_factors[v], u, v);
    }
    team_barrier();
    if (emits) {
        emit_classes(row_factors, u, u->begin, end, false);
        if (end < u->end)
            emit_classes(row_factors, u, end, u->end, true);
    }
    team_barrier();
    for (int v = 0; labels && v < vectors_of(u); v++)
        store_labels(u, v);
}

kernel __attribute__((reqd_work_group_size(GROUP, 1, 1))) void
rows(const job j, global uchar *logits, global uchar *other, global uchar *output,
     global const real *class_weights, global uchar *workspace) {
    local real shared[MOST_FIELDS * TEAM];
    global uchar *const tensors[VIEWS] = {logits, other, output};
    unit u = {&j, {0, 0, 0}, class_weights, workspace};
    EACH_UNIT(&u, tensors) {
        run_unit(&u, shared);
    }
    FINISH_STREAM();
}

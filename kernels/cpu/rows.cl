/* The kernel of the loss and the softmax. One launch scans a tile, emits it, or does both, so a
 * variant is one build whatever the rows and ranks. */

INLINE record load_member(local const real *shared, int member) {
    record r;
    EACH_FIELD(i) {
        r.field[i] = shared[i * TEAM + member];
    }
    return r;
}

INLINE void store_member(local real *shared, int member, const record *r) {
    EACH_FIELD(i) {
        shared[i * TEAM + member] = ((vec)r->field[i]).s0;
    }
}

/* Gives every member the merge of the first `members` members' records. */
INLINE void merge_team(record *r, const unit *u, local real *shared, int members) {
    store_member(shared, u->member, r);
    team_barrier();
    for (int apart = members / 2; apart > 0; apart /= 2) {
        if (u->member < apart) {
            record merged = load_member(shared, u->member);
            record other = load_member(shared, u->member + apart);
            merge_records(&merged, &other, u);
            store_member(shared, u->member, &merged);
        }
        team_barrier();
    }
    *r = load_member(shared, 0);
}

/* Merges the records that the workspace holds for one vector's rows. */
INLINE void load_records(record *r, const unit *u, int vector) {
    for (long part = 0; part < u->job->stored_parts; part++) {
        record kept;
        EACH_FIELD(i) {
            kept.field[i] = load_table(u, u->job->records_at, part * RECORD_LENGTH + i, vector);
        }
        if (part == 0)
            *r = kept;
        else
            merge_records(r, &kept, u);
    }
}

INLINE void keep_record(const record *r, const unit *u, int vector) {
    EACH_FIELD(i) {
        store_table(u, u->job->records_at, u->part * RECORD_LENGTH + i, vector, r->field[i]);
    }
}

INLINE bool in_phase(const unit *u, int phase) {
    return (u->job->phases & phase) != 0;
}

INLINE bool emits_labels(const unit *u) {
    return in_phase(u, PHASE_EMIT) && HAS(FEATURE_LABELS) && !HAS(FEATURE_EMIT_OUTPUT);
}

OUTLINED void find_records(record *restrict records, const unit *restrict u) {
    for (int v = 0; v < vectors_of(u); v++) {
        records[v] = record_empty(LOWEST);
        if (u->member == 0)
            load_records(&records[v], u, v);
    }
    if (in_phase(u, PHASE_SCAN))
        scan_classes(records, u);
    else if (keeps_powers(u) && u->job->powers == POWERS_BY_THREAD)
        restore_powers(u);
}

/* All that reads a label's logit, which emit may overwrite. */
OUTLINED void use_records(factors *restrict row_factors, record *restrict records,
                          const unit *restrict u) {
    bool keeps = in_phase(u, PHASE_KEEP) && u->member == 0;
    for (int v = 0; v < vectors_of(u); v++) {
        if (keeps && in_phase(u, PHASE_SCAN) && !keeps_powers(u))
            scan_labels(&records[v], u, v);
        if (keeps)
            keep_record(&records[v], u, v);
        if (in_phase(u, PHASE_EMIT))
            row_factors[v] = factors_of(&records[v], u, v);
        if (emits_labels(u))
            compute_labels(&row_factors[v], u, v);
    }
}

/* The true classes, then zeros for the rest. */
OUTLINED void emit_unit(const factors *restrict row_factors, const unit *restrict u) {
    long end = classes_end(u);
    ROLLED for (int zeros = end == u->begin; zeros <= (end < u->end); zeros++) {
        emit_classes(row_factors, u, zeros ? end : u->begin, zeros ? u->end : end, zeros);
    }
}

OUTLINED void finish_labels(const unit *restrict u) {
    for (int v = 0; v < vectors_of(u); v++)
        store_labels(u, v);
}

/* Every member reaches every barrier: a phase that is off only has nothing between them. */
INLINE void run_unit(const unit *u, local real *shared) {
    record records[PANEL];
    factors row_factors[PANEL];
    find_records(records, u);
    if (TEAM > 1)
        merge_team(records, u, shared, in_phase(u, PHASE_SCAN) ? TEAM : 1);
    use_records(row_factors, records, u);
    team_barrier();
    if (in_phase(u, PHASE_EMIT))
        emit_unit(row_factors, u);
    team_barrier();
    if (emits_labels(u))
        finish_labels(u);
}

kernel __attribute__((reqd_work_group_size(GROUP, 1, 1))) void
rows(const job j, global uchar *logits, global uchar *other, global uchar *output,
     global const real *class_weights, global uchar *workspace) {
    local real shared[RECORD_LENGTH * TEAM];
    global uchar *const tensors[VIEWS] = {logits, other, output};
    unit u = first_unit(&j, workspace, class_weights);
    uint mode = enter_kernel();
    EACH_UNIT(&u, tensors) {
        run_unit(&u, shared);
    }
    leave_kernel(mode);
}

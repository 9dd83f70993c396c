/* The cpu walker. One launch scans a tile, emits it, or does both, so that a variant is one build
 * whatever the rows and ranks. */

/* PoCL compiles a kernel's own body three times over. */
NOT_INLINE void walk_unit(unit *restrict u) {
    const formula *f = &u->formula;
    const job *j = u->job;
    bool scans = j->phases & PHASE_SCAN;
    record records[PANEL];
    strip strips[1 + ((FEATURES & FEATURE_OTHER) != 0)];
    global uchar *output = u->at[VIEW_OUTPUT];
    enter_strip(u, VIEW_LOGITS, &strips[0]);
    if (HAS(FEATURE_OTHER))
        enter_strip(u, VIEW_OTHER, &strips[1]);
    for (int v = 0; v < vectors_of(u); v++) {
        long row = row_of(u, v);
        records[v] = scans || j->records.offset == ABSENT
                         ? first_record(f, j, u->workspace, u->first_round, row, rows_of(u, v))
                         : load_record(f, u->records, j->records, 0, row, rows_of(u, v));
    }
    if (scans)
        scan_unit(records, u);
    for (int v = 0; scans && v < vectors_of(u); v++)
        store_record(f, u->records, j->records, u->part, row_of(u, v), rows_of(u, v), &records[v]);
    if (!(j->phases & PHASE_EMIT))
        return;
    enter_strip(u, VIEW_OUTPUT, &strips[0]);
    emit_unit(records, u);
    if (fits_a_strip(u, VIEW_OUTPUT))
        move_strip(u, VIEW_OUTPUT, output, u->at[VIEW_OUTPUT]);
}

KERNEL walk(WALKER_ARGUMENTS) {
    global uchar *const buffers[] = {logits, other, output, workspace, records, first_round};
    unit u;
    open_units(&u, &j, buffers);
    uint mode = enter_kernel();
    EACH_UNIT(&u) {
        walk_unit(&u);
    }
    leave_kernel(mode);
}

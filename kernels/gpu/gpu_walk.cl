/* The gpu walker's kernels. Each phase has its own, so that it takes only the registers it needs.
 * Every member of a group reaches every barrier, even where its row is past the end. */

STAGE void start_record(const formula *f, record *r, const job *j, const unit *u, int phases,
                        GLOBAL const uchar *records, GLOBAL const uchar *first_round) {
    if (u->row >= j->rows)
        *r = record_empty(f, LOWEST);
    else if ((phases & PHASE_SCAN) || j->records.offset == ABSENT)
        *r = first_record(f, j, u->workspace, first_round, u->row, 1);
    else
        *r = load_record(f, records, j->records, 0, u->row, 1);
}

INLINE void walk(const job *j, int phases, GLOBAL uchar *const *views, GLOBAL uchar *workspace,
                 GLOBAL uchar *records, GLOBAL const uchar *first_round, LOCAL real *seats) {
    const formula f = formula_of(FEATURES, j->constants);
    ROLLED for (uint round = (uint)group_id(), rounds = count_rounds(j); round < rounds;
                round += (uint)group_count()) {
        unit u = unit_of(j, workspace, round, member_id());
        open_view(&u, j, VIEW_LOGITS, views[VIEW_LOGITS]);
        if (HAS_OTHER)
            open_view(&u, j, VIEW_OTHER, views[VIEW_OTHER]);
        record r;
        start_record(&f, &r, j, &u, phases, records, first_round);
        if (phases & PHASE_SCAN) {
            scan_unit(&f, &r, j, &u, seats + member_id());
            if (u.member == 0 && u.row < j->rows)
                store_record(&f, records, j->records, u.part, u.row, 1, &r);
        }
        if (phases & PHASE_EMIT) {
            open_view(&u, j, VIEW_OUTPUT, views[VIEW_OUTPUT]);
            emit_unit(&f, &r, j, &u);
        }
    }
}

/* The plain forms leave room for twice the members, and so for twice the loads in flight. */
#define PLAIN_FEATURES (FEATURE_LOSS | FEATURE_ONE_LABEL | FEATURE_SMOOTHING | FEATURE_EMIT_OUTPUT)
#define REGISTERS (TYPE == TYPE_F64 || ACROSS || (FEATURES & ~PLAIN_FEATURES) ? 128 : 64)

#define WALKER(name, phases)                                                                       \
    KERNEL_WITHIN(REGISTERS)                                                                       \
    name(const job j, GLOBAL uchar *logits, GLOBAL uchar *other, GLOBAL uchar *output,             \
         GLOBAL uchar *workspace, GLOBAL uchar *records, GLOBAL uchar *first_round) {              \
        SHARED real seats[SEATS_REALS];                                                            \
        GLOBAL uchar *const views[VIEWS] = {logits, other, output};                                \
        walk(&j, phases, views, workspace, records, first_round, seats);                           \
    }

WALKER(scan, PHASE_SCAN)
WALKER(emit, PHASE_EMIT)
WALKER(scan_and_emit, PHASE_SCAN | PHASE_EMIT)

/* Records pass between members through the group's memory, where each member has a *seat*. */

enum { SEATS_REALS = MOST_LINES * GROUP };

STAGE void leave_record(LOCAL real *seat, const record *r) {
    int line = 0;
    EACH_FIELD(i) {
        if (record_uses(i, FEATURES))
            seat[line++ * GROUP] = r->field[i];
    }
}

/* Without `volatile`, a compiler would keep a member's own record in registers as well. */
STAGE void take_record(record *r, LOCAL const volatile real *seat) {
    int line = 0;
    EACH_FIELD(i) {
        if (record_uses(i, FEATURES))
            r->field[i] = seat[line++ * GROUP];
    }
}

STAGE void merge_record(const formula *f, record *r, LOCAL const real *seat) {
    record other = *r;
    take_record(&other, seat);
    record_merge(f, r, other);
}

/* Gives every member the record of its whole team. The whole group must call this, and pass a
 * barrier before a team's first member leaves another record. */
INLINE void merge_team(const formula *f, record *r, const job *j, const unit *u, LOCAL real *seat) {
    const int member = u->member, next_seat = ACROSS ? GROUP / u->team : 1;
    ROLLED for (int apart = (int)j->team / 2; apart > 0; apart /= 2) {
        if (u->is_active && member >= apart && member < 2 * apart)
            leave_record(seat, r);
        group_barrier();
        if (u->is_active && member < apart)
            merge_record(f, r, seat + apart * next_seat);
    }
    if (u->is_active && member == 0 && u->team > 1)
        leave_record(seat, r);
    group_barrier();
    if (u->is_active && member > 0)
        take_record(r, seat - member * next_seat);
}

/* Each row's k largest logits. They are kept in a heap with the worst at its root. Few logits beat
 * that, so most vectors are only compared with it. */

INLINE bool is_worse(job_candidate a, job_candidate b) {
    real first = real_of_bits(a.logit), second = real_of_bits(b.logit);
    return (first < second) | ((first == second) & (a.index > b.index));
}

/* Puts a candidate in the root's place, in a heap of the first `size`. */
INLINE void replace_root(global job_candidate *heap, long size, job_candidate newcomer) {
    long at = 0;
    for (long child = 1; child < size; child = 2 * at + 1) {
        child += is_worse(heap[min(child + 1, size - 1)], heap[child]);
        if (!is_worse(heap[child], newcomer))
            break;
        heap[at] = heap[child];
        at = child;
    }
    heap[at] = newcomer;
}

NOT_INLINE void offer_vector(global job_candidate *heap, const unit *u, number logits, long first,
                             int lanes) {
    for (int lane = 0; lane < lanes; lane++) {
        job_candidate newcomer = {bits_of_real(((const real *)&logits)[lane]), 0,
                                  u->job->start + first + lane};
        if (is_worse(heap[0], newcomer))
            replace_root(heap, u->job->k, newcomer);
    }
}

NOT_INLINE void select_row(global job_candidate *heap, const unit *restrict u) {
    const job_candidate none = {bits_of_real((real)-INFINITY), 0, NO_CLASS};
    long k = u->job->k;
    for (long i = 0; i < k; i++)
        heap[i] = none;
    run row = run_of(u, 0, 0, u->job->count, inputs_are_contiguous(u));
    /* A vector's classes come after the heap's, so a tie loses. */
    AT_EACH_SITE(u, row, s, {
        number logits = load_view(u, VIEW_LOGITS, s, -INFINITY);
        if (heap[0].index == NO_CLASS || any_above(logits, real_of_bits(heap[0].logit)))
            offer_vector(heap, u, logits, s.index, s.lanes);
    });
    for (long last = k - 1; last >= 0; last--) {
        job_candidate worst = heap[0];
        worst.value =
            bits_of_real(element_of(&u->formula, real_of_bits(worst.logit), 0, 1).value.s0);
        replace_root(heap, last, heap[last]);
        heap[last] = worst;
    }
}

KERNEL select_top(WALKER_ARGUMENTS) {
    global uchar *const buffers[] = {logits, other, output, workspace, records, first_round};
    unit u;
    open_units(&u, &j, buffers);
    uint mode = enter_kernel();
    EACH_UNIT(&u) {
        select_row(AT(job_candidate, records, j.records.offset) + u.row * j.k, &u);
    }
    leave_kernel(mode);
}

/* `finish` judges the ranks' messages, merges their records and their candidates for the top
 * classes, and writes the results. The host chooses which of those one launch does. */

typedef struct {
    list row_loss, row_z_loss, log_probs, entropy, lse, argmax, top_classes, top_log_probs;
} results;

typedef struct {
    GLOBAL const uchar *sets;
    GLOBAL uchar *whole;
    bool is_faulty;
} sources;

INLINE void set_number(list l, long row, long entry, wide value) {
    if (l.type == KIND_FLOAT + 4)
        ELEMENT(float, l, row, entry) = (float)canonical(value);
    else if (l.type)
        ELEMENT(wide, l, row, entry) = canonical(value);
}

INLINE void set_class(list l, long row, long entry, long value) {
    if (l.type)
        ELEMENT(long, l, row, entry) = value;
}

INLINE GLOBAL const job_summary *head_of(const finish_job *j, GLOBAL const uchar *sets, long rank) {
    return AT(job_summary, sets, j->heads + rank * j->from.set_stride);
}

INLINE job_fault judge(const finish_job *j, GLOBAL const uchar *sets) {
    job_agreement all = head_of(j, sets, 0)->agreement;
    for (long rank = 1; rank < j->sets; rank++) {
        job_agreement theirs = head_of(j, sets, rank)->agreement;
        agreement_merge(&all, &theirs);
    }
    return agreement_verdict(&all, j->sets);
}

/* The verdict is this rank's own summary, with the fault and the place that all messages give. */
INLINE void pronounce(const finish_job *j, GLOBAL const uchar *sets, job_fault fault,
                      GLOBAL job_summary *verdict, GLOBAL uchar *unchecked) {
    *verdict = *head_of(j, sets, j->batch.rank);
    verdict->fault = fault;
    if (fault.code == FAULT_UNPLACED) {
        job_place place = {verdict->place.width, 0, 0, 0};
        for (long rank = 0; rank < j->sets; rank++)
            place_beside(&place, j->batch.rank, rank, head_of(j, sets, rank)->place.width);
        verdict->place = place;
    }
    /* If no rank knew the widths, all of them wait to learn, and start again. */
    if (fault.code != FAULT_UNPLACED || fault.details[0] < j->sets)
        keep_fault(&j->batch, unchecked, verdict);
}

INLINE record merged_record(const finish_job *j, const formula *f, sources from, long row) {
    record r = load_record(f, from.sets, j->from, 0, row, 1);
    for (long set = 1; set < j->sets; set++)
        record_merge(f, &r, load_record(f, from.sets, j->from, set, row, 1));
    r.field[FIELD_SUM] = from.is_faulty ? (real)NAN : r.field[FIELD_SUM];
    store_record(f, from.whole, j->whole, 0, row, 1, &r);
    return r;
}

INLINE bool comes_before(job_candidate a, job_candidate b) {
    real first = real_of_bits(a.logit), second = real_of_bits(b.logit);
    return first > second || (first == second && a.index < b.index);
}

/* The best candidate after `previous` in any of the sorted sets. A search needs no cursors. */
INLINE job_candidate next_candidate(const finish_job *j, sources from, long row,
                                    job_candidate previous) {
    job_candidate best = {bits_of_real((real)-INFINITY), 0, NO_CLASS};
    for (long set = 0; set < j->sets; set++) {
        GLOBAL const job_candidate *sorted =
            AT(job_candidate, from.sets, j->candidates + set * j->from.set_stride) + row * j->k;
        long low = 0, high = j->k;
        while (low < high) {
            long middle = (low + high) / 2;
            if (comes_before(previous, sorted[middle]))
                high = middle;
            else
                low = middle + 1;
        }
        if (low < j->k && comes_before(sorted[low], best))
            best = sorted[low];
    }
    return best;
}

INLINE void rank_row(const finish_job *j, const formula *f, const results *out, sources from,
                     const record *r, long row, long given, bool is_active) {
    real log_sum = log_sum_of(r);
    bool is_sound = is_active && !from.is_faulty && log_sum == log_sum;
    job_candidate best = {bits_of_real((real)INFINITY), 0, -1};
    for (long i = 0; i < j->k; i++) {
        real log_prob = is_active || from.is_faulty ? (real)NAN : 0;
        if (is_sound) {
            best = next_candidate(j, from, row, best);
            log_prob = log_probability(f, r, real_of_bits(best.value), log_sum);
        }
        set_class(out->top_classes, given, i, best.index);
        set_number(out->top_log_probs, given, i, log_prob);
    }
}

/* The tally counts the rows whose argmax is one of their labels. */
INLINE void report_argmax(const targets *t, const results *out, const record *r, long given,
                          bool is_sound, tally *sums) {
    long best = is_sound
                    ? (long)r->field[FIELD_BEST_HIGH] * CLASS_SPLIT + (long)r->field[FIELD_BEST_LOW]
                    : -1;
    bool is_correct = false;
    for (long i = 0; i < t->labels_a_row; i++)
        is_correct |= integer_at(t->labels, given, i) == best && is_class(t, best);
    sums->count += is_correct;
    set_class(out->argmax, given, 0, best);
}

INLINE void report_row(const formula *f, const targets *t, const results *out, sources from,
                       const record *r, long given, row_target target, tally *sums) {
    real log_sum = from.is_faulty ? (real)NAN : log_sum_of(r), lse = lse_value(f, r, log_sum);
    bool shows = target.is_active || from.is_faulty;
    real z_weight = (real)(t->z_loss * target.class_weight);
    wide z_loss = t->z_loss != 0 && shows ? target.weight * z_loss_value(z_weight, lse) : 0;
    wide loss = target.weight * record_loss(f, r, log_sum, (real)target.label_mass) + z_loss;
    sums->sum += shows ? loss : 0;
    sums->z_sum += z_loss;
    if (HAS(FEATURE_ARGMAX))
        report_argmax(t, out, r, given, target.is_active && log_sum == log_sum, sums);
    set_number(out->row_loss, given, 0, shows ? loss : 0);
    set_number(out->row_z_loss, given, 0, from.is_faulty ? (wide)NAN : z_loss);
    set_number(out->log_probs, given, 0,
               shows ? log_probability(f, r, r->field[FIELD_LABEL], log_sum) : 0);
    if (HAS(FEATURE_ENTROPY))
        set_number(out->entropy, given, 0, shows ? entropy_value(f, r, log_sum) : 0);
    set_number(out->lse, given, 0, shows ? lse : 0);
}

INLINE void finish_row(const finish_job *j, const formula *f, const targets *t, const results *out,
                       sources from, long tasks, long row, tally *sums) {
    record r = tasks & FINISH_MERGE ? merged_record(j, f, from, row)
                                    : load_record(f, from.whole, j->whole, 0, row, 1);
    if (!(tasks & (FINISH_RANK | FINISH_REPORT)))
        return;
    long given = callers_row(t, j->first_row + row);
    row_target target = target_of(t, f->features, given);
    if (tasks & FINISH_RANK)
        rank_row(j, f, out, from, &r, row, given, target.is_active);
    if (tasks & FINISH_REPORT)
        report_row(f, t, out, from, &r, given, target, sums);
}

INLINE tally finish_block(const finish_job *j, const targets *t, const results *out, sources from,
                          long block, long blocks) {
    tally sums = empty_tally();
    /* A host that waits returns the fault, with nothing written. */
    long rows = from.is_faulty && j->batch.waits ? 0 : j->rows;
    if (is_plain(t, j->batch.features) && !(j->tasks & FINISH_RANK)) {
        const formula f = formula_of(PLAIN_FEATURES, j->constants);
        const targets plain = as_plain(*t);
        EACH_OF_BLOCK(row, block, blocks, rows) {
            finish_row(j, &f, &plain, out, from, j->tasks & ~FINISH_RANK, row, &sums);
        }
    } else {
        const formula f = formula_of((int)j->batch.features, j->constants);
        EACH_OF_BLOCK(row, block, blocks, rows) {
            finish_row(j, &f, t, out, from, j->tasks, row, &sums);
        }
    }
    return sums;
}

INLINE void report_totals(const finish_job *j, tally total, GLOBAL job_summary *verdict,
                          list reduced_loss, list totals) {
    wide denominator = wide_of_bits(verdict->denominator);
    const wide values[] = {reduced(&j->batch, denominator, total.sum),
                           reduced(&j->batch, denominator, total.z_sum),
                           total.sum,
                           denominator,
                           (wide)verdict->count,
                           (wide)total.count};
    bool is_faulty = verdict->fault.code != FAULT_NONE;
    verdict->loss = bits_of_wide(canonical(values[0]));
    verdict->z_loss = bits_of_wide(canonical(values[1]));
    verdict->sum = bits_of_wide(canonical(total.sum));
    verdict->correct = total.count;
    if (is_faulty && j->batch.waits)
        return;
    set_number(reduced_loss, 0, 0, is_faulty ? (wide)NAN : values[0]);
    UNROLLED for (int i = 0; i < (int)(sizeof values / sizeof *values); i++) {
        set_number(totals, i, 0, is_faulty ? (wide)NAN : values[i]);
    }
}

#define RESULT(name, buffer) list_of(j.results[name - LIST_ROW_LOSS], buffer)

KERNEL finish(const finish_job j, GLOBAL uchar *workspace, GLOBAL uchar *unchecked, TARGET_BUFFERS,
              GLOBAL uchar *row_loss, GLOBAL uchar *row_z_loss, GLOBAL uchar *log_probs,
              GLOBAL uchar *entropy, GLOBAL uchar *lse, GLOBAL uchar *argmax,
              GLOBAL uchar *reduced_loss, GLOBAL uchar *totals, GLOBAL uchar *top_classes,
              GLOBAL uchar *top_log_probs, GLOBAL uchar *sets, GLOBAL uchar *whole) {
    SHARED tally members[GROUP];
    SHARED int is_faulty[1];
    const targets t = TARGETS_OF(j.batch);
    const results out = {RESULT(LIST_ROW_LOSS, row_loss),
                         RESULT(LIST_ROW_Z_LOSS, row_z_loss),
                         RESULT(LIST_LOG_PROBS, log_probs),
                         RESULT(LIST_ENTROPY, entropy),
                         RESULT(LIST_LSE, lse),
                         RESULT(LIST_ARGMAX, argmax),
                         RESULT(LIST_TOP_CLASSES, top_classes),
                         RESULT(LIST_TOP_LOG_PROBS, top_log_probs)};
    GLOBAL job_summary *verdict = AT(job_summary, workspace, j.batch.verdict);
    GLOBAL tally *tallies = AT(tally, workspace, j.batch.tallies);
    if (member_id() == 0 && j.tasks) {
        job_fault fault = j.tasks & FINISH_JUDGE ? judge(&j, sets) : verdict->fault;
        is_faulty[0] = fault.code != FAULT_NONE;
        if ((j.tasks & FINISH_JUDGE) && group_id() == 0)
            pronounce(&j, sets, fault, verdict, unchecked);
    }
    group_barrier();

    long blocks = blocks_of(j.rows);
    for (long block = group_id(); block < (j.tasks ? blocks : 0); block += group_count()) {
        const sources from = {sets, whole, is_faulty[0] != 0};
        store_tally(tallies + block, members, finish_block(&j, &t, &out, from, block, blocks));
    }
    if (!j.batch.concludes || member_id() != 0)
        return;
    report_totals(&j, total_tally(tallies, blocks), verdict,
                  RESULT(LIST_REDUCED_LOSS, reduced_loss), RESULT(LIST_TOTALS, totals));
    *AT(job_summary, whole, j.saved) = *verdict;
}

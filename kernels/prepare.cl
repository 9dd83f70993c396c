/* `prepare` reads a call's labels, weights and upstream gradients. It checks and hashes them, makes
 * the walkers' tables of them, and sums up the call: its count, its denominator and its fault. */

/* A tally's first_fault has the fault's code above the position in its list. */
#define POSITION_BITS 56

INLINE void note_fault(tally *sums, bool is_fault, long code, long position) {
    long fault = code << POSITION_BITS | position;
    if (is_fault && fault < sums->first_fault)
        sums->first_fault = fault;
}

/* Lists are told apart by a multiple of the position. */
INLINE ulong hash_of(int which, long position, wide value) {
    return hash_at(position * TARGET_LISTS + which, (ulong)bits_of_wide(value));
}

INLINE void set_table(const prepare_job *j, GLOBAL uchar *workspace, int table, long row,
                      wide value) {
    if (j->tables.rows[table] != ABSENT)
        AT(real, workspace, j->tables.rows[table])[row] = (real)canonical(value);
}

/* A walker writes an entry's class once, so repeated labels must share one. The row's entries are
 * a hash table with room to spare. */
INLINE void add_entry(GLOBAL long *classes, GLOBAL real *masses, long entries, long index,
                      wide mass) {
    long slot = (long)(mix_word((ulong)index) % (ulong)entries);
    while (classes[slot] >= 0 && classes[slot] != index)
        slot = slot + 1 < entries ? slot + 1 : 0;
    classes[slot] = index;
    masses[slot] = (real)canonical(masses[slot] + mass);
}

INLINE void prepare_labels(const prepare_job *j, GLOBAL uchar *workspace, const targets *t,
                           int features, long row, tally *sums) {
    long given = callers_row(t, row), entries = j->tables.entries;
    GLOBAL long *classes = AT(long, workspace, j->tables.classes) + row * entries;
    GLOBAL real *masses = AT(real, workspace, j->tables.masses) + row * entries;
    for (long slot = 0; (features & FEATURE_MANY_LABELS) && slot < entries; slot++) {
        classes[slot] = -1;
        masses[slot] = 0;
    }
    for (long i = 0; i < t->labels_a_row; i++) {
        long label = integer_at(t->labels, given, i), position = given * t->labels_a_row + i;
        bool is_owned = is_class(t, label) & ((ulong)label - j->start < (ulong)j->count);
        note_fault(sums, (label != t->ignore_index) & !is_class(t, label), FAULT_LABEL, position);
        sums->labels_hash += hash_at(position * TARGET_LISTS + LIST_LABELS, (ulong)label);
        if (t->label_weights.type)
            sums->labels_hash +=
                hash_of(LIST_LABEL_WEIGHTS, position, number_at(t->label_weights, given, i, 1));
        if (features & FEATURE_ONE_LABEL)
            *classes = is_owned ? label - j->start : -1;
        else if ((features & FEATURE_MANY_LABELS) && is_owned)
            add_entry(classes, masses, entries, label - j->start, mass_of(t, given, i, label));
    }
}

INLINE void prepare_row(const prepare_job *j, GLOBAL uchar *workspace, const targets *t,
                        int features, long row, tally *sums) {
    long given = callers_row(t, row);
    row_target r = target_of(t, features, given);
    prepare_labels(j, workspace, t, features, row, sums);
    sums->count += r.is_active;
    sums->sum += r.is_active ? r.weight * r.class_weight : 0;
    set_table(j, workspace, TABLE_ACTIVE, row, r.is_active);
    set_table(j, workspace, TABLE_LABEL_MASS, row, r.label_mass);
    if (t->z_loss != 0)
        set_table(j, workspace, TABLE_Z_WEIGHT, row, t->z_loss * r.class_weight);
    if (t->row_weights.type) {
        sums->weights_hash += hash_of(LIST_ROW_WEIGHTS, given, r.weight);
        set_table(j, workspace, TABLE_WEIGHT, row, r.weight);
    }
    if (t->temperatures.type) {
        wide temperature = number_at(t->temperatures, given, 0, 1);
        bool is_sound = temperature >= (wide)0.99e-6 && temperature <= (wide)1.01e6;
        bool counts = r.is_active || (features & FEATURE_EMIT_OUTPUT);
        note_fault(sums, counts && !is_sound, FAULT_TEMPERATURE, given);
        sums->labels_hash += hash_of(LIST_ROW_TEMPERATURES, given, temperature);
        set_table(j, workspace, TABLE_COLDNESS, row, is_sound ? 1 / temperature : (wide)NAN);
    }
}

INLINE void prepare_class(const prepare_job *j, GLOBAL uchar *workspace, const targets *t,
                          long index, tally *sums) {
    wide weight = number_at(t->class_weights, index, 0, 1);
    note_fault(sums, !(weight >= 0 && weight <= -LOWEST), FAULT_CLASS_WEIGHT, index);
    sums->weights_hash += hash_of(LIST_CLASS_WEIGHTS, index, weight);
    if (j->tables.class_weights != ABSENT && (ulong)(index - j->start) < (ulong)j->count)
        AT(real, workspace, j->tables.class_weights)[index - j->start] = (real)weight;
}

INLINE tally prepare_block(const prepare_job *j, GLOBAL uchar *workspace, const targets *t,
                           const list *upstream_lists, long block, long blocks) {
    tally sums = empty_tally();
    if (!t->labels.type && !t->row_weights.type && !t->temperatures.type && t->z_loss == 0) {
        /* There are no tables, and each row counts once. */
        sums.count = block == 0 && member_id() == 0 ? j->batch.rows : 0;
        sums.sum = (wide)sums.count;
    } else if (is_plain(t, j->batch.features)) {
        targets plain = as_plain(*t);
        EACH_OF_BLOCK(row, block, blocks, j->batch.rows) {
            prepare_row(j, workspace, &plain, PLAIN_FEATURES, row, &sums);
        }
    } else {
        EACH_OF_BLOCK(row, block, blocks, j->batch.rows) {
            prepare_row(j, workspace, t, (int)j->batch.features, row, &sums);
        }
    }
    UNROLLED for (int i = 0; i < TABLES - TABLE_OF_LOSS; i++) {
        EACH_OF_BLOCK(row, block, blocks, upstream_lists[i].type ? j->batch.rows : 0) {
            set_table(j, workspace, TABLE_OF_LOSS + i, row,
                      number_at(upstream_lists[i], callers_row(t, row), 0, 0));
        }
    }
    EACH_OF_BLOCK(index, block, blocks, t->class_weights.type ? t->vocabulary : 0) {
        prepare_class(j, workspace, t, index, &sums);
    }
    return sums;
}

INLINE job_fault fault_in_lists(const targets *t, long first_fault) {
    long code = first_fault >> POSITION_BITS, at = first_fault & ((1L << POSITION_BITS) - 1);
    if (first_fault == LONG_MAX)
        return fault_of(FAULT_NONE, 0, 0, 0);
    if (code == FAULT_LABEL) {
        long row = at / t->labels_a_row;
        return fault_of(code, row, integer_at(t->labels, row, at % t->labels_a_row), t->vocabulary);
    }
    wide value =
        number_at(code == FAULT_TEMPERATURE ? t->temperatures : t->class_weights, at, 0, 1);
    return fault_of(code, at, as_uint((float)value), 0);
}

/* The walkers multiply a row's weight, a real, by 1 over the denominator, another. */
INLINE bool can_divide_by(wide denominator) {
    wide size = denominator < 0 ? -denominator : denominator;
    bool is_extreme = size < (wide)1e-30 || size > (wide)1e30;
    return REAL_TYPE == TYPE_F64 || size == 0 || size == (wide)INFINITY || !is_extreme;
}

INLINE job_agreement statement_of(const prepare_job *j, const targets *t, tally total,
                                  wide denominator) {
    job_agreement own;
    UNROLLED for (int i = 0; i < SAMES; i++) {
        agreement_state(&own, i, j->statement.same[i]);
    }
    agreement_state(&own, SAME_LABELS, total.labels_hash);
    agreement_state(&own, SAME_WEIGHTS, total.weights_hash);
    own.cover = j->statement.cover;
    own.unplaced = j->statement.unplaced;
    own.faulty = 0;
    own.fault = fault_of(FAULT_NONE, 0, 0, 0);
    agreement_add_fault(&own, j->batch.rank, j->statement.fault);
    agreement_add_fault(&own, j->batch.rank, fault_in_lists(t, total.first_fault));
    if (j->batch.is_mean && !can_divide_by(denominator))
        agreement_add_fault(&own, j->batch.rank, fault_of(FAULT_TOTAL_WEIGHT, 0, 0, 0));
    return own;
}

/* Records that skipped the ignored rows serve only the loss's gradient. */
INLINE job_fault fault_in_saved(GLOBAL const job_summary *call, GLOBAL const job_summary *saved) {
    long missing = call->features & ~saved->features, spare = saved->features & ~call->features;
    if (call->fingerprint != saved->fingerprint || (spare & FEATURE_LOSS))
        return fault_of(FAULT_SAVED_PROBLEM, 0, 0, 0);
    return fault_of(missing & FEATURE_ENTROPY ? FAULT_SAVED_ENTROPY : FAULT_NONE, 0, 0, 0);
}

INLINE void summarise(const prepare_job *j, const targets *t, tally total, list of_reduced_loss,
                      GLOBAL job_summary *summary) {
    wide given = wide_of_bits(j->denominator), denominator = given > 0 ? given : total.sum;
    wide of_loss = wide_of_bits(j->of_loss) * number_at(of_reduced_loss, 0, 0, 1);
    job_agreement own = statement_of(j, t, total, denominator);
    summary->agreement = own;
    summary->fault =
        j->batch.ranks == 1 ? agreement_verdict(&own, 1) : fault_of(FAULT_NONE, 0, 0, 0);
    summary->place = j->statement.place;
    summary->fingerprint = j->statement.fingerprint + total.labels_hash;
    summary->features = j->batch.features;
    summary->count = total.count;
    summary->correct = summary->sum = summary->loss = summary->z_loss = 0;
    summary->denominator = bits_of_wide(canonical(denominator));
    summary->of_loss = bits_of_real((real)canonical(reduced(&j->batch, denominator, of_loss)));
}

KERNEL_WITHIN(128)
prepare(const prepare_job j, GLOBAL uchar *workspace, GLOBAL uchar *unchecked, TARGET_BUFFERS,
        GLOBAL uchar *of_row_loss, GLOBAL uchar *of_log_probs, GLOBAL uchar *of_entropy,
        GLOBAL uchar *of_lse, GLOBAL uchar *of_reduced_loss, GLOBAL uchar *message,
        GLOBAL uchar *saved) {
    SHARED tally members[GROUP];
    const targets t = TARGETS_OF(j.batch);
    const list upstream_lists[] = {
        list_of(j.upstream[0], of_row_loss), list_of(j.upstream[1], of_log_probs),
        list_of(j.upstream[2], of_entropy), list_of(j.upstream[3], of_lse)};
    GLOBAL tally *tallies = AT(tally, workspace, j.batch.tallies);
    long blocks = blocks_of(j.batch.rows);
    for (long block = group_id(); block < (j.fills ? blocks : 0); block += group_count())
        store_tally(tallies + block, members,
                    prepare_block(&j, workspace, &t, upstream_lists, block, blocks));
    if (!j.batch.concludes || member_id() != 0)
        return;

    GLOBAL job_summary *verdict = AT(job_summary, workspace, j.batch.verdict);
    summarise(&j, &t, total_tally(tallies, blocks), list_of(j.upstream[4], of_reduced_loss),
              verdict);
    if (j.message != ABSENT)
        *AT(job_summary, message, j.message) = *verdict;
    if (j.clears_unchecked)
        AT(job_summary, unchecked, 0)->fault.code = FAULT_NONE;
    if (j.saved != ABSENT) {
        GLOBAL const job_summary *earlier = AT(job_summary, saved, j.saved);
        verdict->fault = fault_in_saved(verdict, earlier);
        /* The call that saved a fault has kept it. If that was about the widths, this rank may have
         * learnt them since. */
        if (earlier->fault.code == FAULT_UNPLACED ||
            (verdict->fault.code == FAULT_NONE && earlier->fault.code != FAULT_NONE)) {
            verdict->fault = earlier->fault;
            return;
        }
        job_agreement own = verdict->agreement;
        if (verdict->fault.code == FAULT_NONE && own.faulty)
            verdict->fault = own.fault;
    }
    keep_fault(&j.batch, unchecked, verdict);
}

/* Formulas, records and upstream gradients, between memory and a kernel's registers. `row` counts
 * from the launch's first, and `rows` is how many of them one `number` covers. */
#ifndef SL_TABLES_H
#define SL_TABLES_H

INLINE formula formula_of(int features, const job_int *constants) {
    formula made;
    made.features = features;
    UNROLLED for (int i = 0; i < CONSTANTS; i++) {
        made.constants[i] = real_of_bits(constants[i]);
    }
    return made;
}

/* The row's place in a set's first line. */
INLINE GLOBAL real *first_line(GLOBAL const uchar *buffer, job_records at, long set, long row) {
    return AT(real, buffer, at.offset + set * at.set_stride) + row;
}

INLINE record load_record(const formula *f, GLOBAL const uchar *buffer, job_records at, long set,
                          long row, int rows) {
    record r = record_empty(f, LOWEST);
    GLOBAL const real *line = first_line(buffer, at, set, row);
    EACH_FIELD(i) {
        if (!record_uses(i, features_of(f)))
            continue;
        r.field[i] = load_rows(line, rows);
        line = AT(real, line, at.line_stride);
    }
    return r;
}

INLINE void store_record(const formula *f, GLOBAL uchar *buffer, job_records at, long set, long row,
                         int rows, const record *r) {
    GLOBAL real *line = first_line(buffer, at, set, row);
    EACH_FIELD(i) {
        if (!record_uses(i, features_of(f)))
            continue;
        store_rows(line, rows, r->field[i]);
        line = AT(real, line, at.line_stride);
    }
}

/* The rest is for walkers. */
#ifdef FEATURES

/* Sums of 16-bit logits need no more. The coarse power serves where nothing is subtracted from it,
 * so a label's own gradient takes PRECISION_FULL. */
#define SCAN_PRECISION (TYPE == TYPE_BF16 || TYPE == TYPE_F16 ? PRECISION_FINE : PRECISION_FULL)
#define EMIT_PRECISION                                                                             \
    (TYPE == TYPE_BF16 && !(FEATURES & (FEATURE_DENSE | FEATURE_OTHER | FEATURE_ENTROPY))          \
         ? PRECISION_COARSE                                                                        \
         : SCAN_PRECISION)

/* Whether the outputs at the labels' classes differ from those of any other class. */
#define EMITS_LABELS                                                                               \
    ((FEATURES & FEATURE_MARGIN) ||                                                                \
     ((FEATURES & FEATURE_LABELS) && !(FEATURES & FEATURE_EMIT_OUTPUT)))

INLINE number table_at(const job *j, GLOBAL const uchar *workspace, int table, long row, int rows,
                       real otherwise) {
    long offset = j->tables.rows[table];
    return offset == ABSENT ? (number)otherwise
                            : load_rows(AT(real, workspace, offset) + row, rows);
}

/* 1 for a row to work on. The others get an empty record, and zeros for an output. */
INLINE number active_rows(const job *j, GLOBAL const uchar *workspace, long row, int rows) {
    if (FEATURES & FEATURE_EMIT_OUTPUT)
        return 1;
    if (AT(job_summary, workspace, j->verdict)->fault.code != FAULT_NONE)
        return 0;
    return table_at(j, workspace, TABLE_ACTIVE, row, rows, 1);
}

/* What a scan adds to. */
INLINE record first_record(const formula *f, const job *j, GLOBAL const uchar *workspace,
                           GLOBAL const uchar *first_round, long row, int rows) {
    record r = record_empty(f, LOWEST);
    if (HAS(FEATURE_SECOND_ROUND)) {
        r = load_record(f, first_round, j->first_round, 0, row, rows);
        r.log_ratio = log_ratio_of(&r);
        record_clear_sums(f, &r);
    } else if (HAS(FEATURE_ROW_TEMPERATURE)) {
        r.field[FIELD_COLDNESS] = table_at(j, workspace, TABLE_COLDNESS, row, rows, 1);
    }
    return r;
}

/* From a whole row's record. */
INLINE coefficients row_coefficients(const formula *f, const job *j, GLOBAL const uchar *workspace,
                                     record *r, long row, int rows) {
    /* The gradient of a log-softmax acts as a soft target of the opposite sign. */
    upstream g = {-1, 0, 0, 0, 0, 0};
    if (HAS(FEATURE_LOSS)) {
        real of_reduced = real_of_bits(AT(job_summary, workspace, j->verdict)->of_loss);
        g.of_loss = (of_reduced + table_at(j, workspace, TABLE_OF_LOSS, row, rows, 0)) *
                    table_at(j, workspace, TABLE_WEIGHT, row, rows, 1);
        g.of_log_prob = table_at(j, workspace, TABLE_OF_LOG_PROB, row, rows, 0);
        g.of_entropy = table_at(j, workspace, TABLE_OF_ENTROPY, row, rows, 0);
        g.of_lse = table_at(j, workspace, TABLE_OF_LSE, row, rows, 0);
        g.label_mass = table_at(j, workspace, TABLE_LABEL_MASS, row, rows, 1);
        g.z_weight = table_at(j, workspace, TABLE_Z_WEIGHT, row, rows, 0);
    }
    return coefficients_of(f, r, &g);
}

#endif
#endif

#include "src/rows.h"

#include "src/lists.h"

/* A call's lists and constants, gathered once so that the loops over rows stay short. */
typedef struct formula {
    const int64_t *labels;
    const double *label_weights, *class_weights, *row_weights;
    int64_t entries, ignore_index;
    double label_share; /* of the target: 0 where the labels only mark rows */
    bool one_label;
} formula;

typedef struct row_weights {
    bool active;
    double row;    /* r */
    double target; /* w_y */
} row_weights;

static formula formula_of(const sl_call *call) {
    bool marks_only = sl_has(call, FEATURE_SOFT_TARGETS | FEATURE_TEACHER);
    return (formula){sl_list(call, SL_LABELS),
                     sl_list(call, SL_LABEL_WEIGHTS),
                     marks_only ? NULL : sl_list(call, SL_CLASS_WEIGHTS),
                     sl_list(call, SL_ROW_WEIGHTS),
                     call->entries,
                     call->problem.ignore_index,
                     marks_only ? 0 : 1 - call->smoothing,
                     call->one_label};
}

static inline row_weights weights_of(const formula *f, int64_t row) {
    row_weights w = {!f->labels, f->row_weights ? f->row_weights[row] : 1, 1};
    for (int64_t k = 0; f->labels && k < f->entries && !w.active; k++)
        w.active = f->labels[row * f->entries + k] != f->ignore_index;
    if (w.active && f->labels && f->one_label && f->class_weights)
        w.target = f->class_weights[f->labels[row]];
    return w;
}

/* What a label that is not ignored adds to q. */
static inline double label_mass(const formula *f, int64_t entry) {
    return f->label_share * (f->class_weights ? f->class_weights[f->labels[entry]] : 1) *
           (f->label_weights ? f->label_weights[entry] : 1);
}

void sl_count_rows(sl_call *call) {
    formula f = formula_of(call);
    bool uniform = !f.labels && !f.row_weights;
    int64_t count = uniform ? call->rows : 0;
    double total = (double)count;
    for (int64_t row = 0; !uniform && row < call->rows; row++) {
        row_weights w = weights_of(&f, row);
        count += w.active;
        total += w.active ? w.row * w.target : 0;
    }
    shardloss_results *results = &call->results;
    results->count = count;
    results->denominator = call->problem.denominator > 0 ? call->problem.denominator : total;
    results->sum = results->z_loss = 0;
    results->correct = 0;
}

static double reduced(const sl_call *call, double sum) {
    double denominator = call->results.denominator;
    if (call->problem.reduction == SHARDLOSS_SUM)
        return sum;
    /* A NaN row must show even where it has no weight. */
    return denominator == 0 ? (isnan(sum) ? sum : 0) : sum / denominator;
}

/* Slots in the table that finds a row's repeated labels: a power of two, at most half full. */
static int64_t distinct_slots(int64_t entries) {
    int64_t slots = 1;
    while (slots < 2 * entries)
        slots *= 2;
    return slots;
}

bool sl_reserve_rows(sl_call *call) {
    return sl_scratch_reserve(&call->context->workspace.distinct,
                              distinct_slots(call->entries) * sizeof(int64_t), call->error);
}

/* The entry that already holds `class`, or else `entry`, which will. */
static int64_t first_entry(int64_t *table, int64_t slots, const int64_t *classes, int64_t class,
                           int64_t entry) {
    uint64_t slot = (uint64_t) class * UINT64_C(0x9e3779b97f4a7c15) >> 24;
    for (;; slot++) {
        int64_t *held = &table[slot & (uint64_t)(slots - 1)];
        if (*held < 0)
            *held = entry;
        if (*held == entry || classes[*held] == class)
            return *held;
    }
}

/* Fills one row's entries, and returns their mass over all shards. The kernel writes an entry's
 * class once, so repeated labels become one entry. One label gets weight 1, which leaves its
 * log-probability in the record. */
static inline double fill_entries(const sl_call *call, const formula *f, const sl_tables *tables,
                                  int64_t row, double upstream, double log_prob_upstream) {
    int64_t *table = call->context->workspace.distinct.data, slots = distinct_slots(f->entries);
    int64_t line = tables->rows * f->entries;
    double total = 0;
    if (f->entries > 1)
        memset(table, 0xff, slots * sizeof *table);
    for (int64_t k = 0; k < f->entries; k++) {
        int64_t given = row * f->entries + k, entry = given - tables->first_row * f->entries;
        int64_t label = f->labels[given];
        bool counts = label != f->ignore_index;
        double mass = counts ? label_mass(f, given) : 0;
        total += mass;
        bool owned = counts & (label >= call->start) & (label < call->start + call->count);
        int64_t class = tables->classes[entry] = owned ? label - call->start : -1;
        if (f->entries > 1 && owned) {
            int64_t first = first_entry(table, slots, tables->classes, class, entry);
            if (first != entry) {
                mass += sl_real_get(tables->entries, ENTRY_WEIGHT * line + first);
                tables->classes[entry] = -1;
                entry = first;
            }
        }
        sl_real_set(tables->entries, ENTRY_WEIGHT * line + entry, f->one_label ? 1 : mass);
        sl_real_set(tables->entries, ENTRY_COEFFICIENT * line + entry,
                    upstream * mass - log_prob_upstream);
    }
    return total;
}

static inline double upstream_at(const sl_call *call, int which, int64_t row) {
    const double *values = sl_list(call, which);
    return !values ? 0 : values[call->lists[which].elements == 1 ? 0 : row];
}

void sl_fill_tables(const sl_call *call, const sl_tables *tables) {
    if (!sl_has(call, FEATURE_TERMS | FEATURE_LABELS))
        return;
    formula f = formula_of(call);
    double of_reduced = reduced(call, call->upstream.loss);
    for (int64_t i = 0; i < tables->rows; i++) {
        int64_t row = tables->first_row + i;
        row_weights w = weights_of(&f, row);
        double upstream = (of_reduced + upstream_at(call, SL_UPSTREAM_LOSS, row)) * w.row;
        double of_log_prob = upstream_at(call, SL_UPSTREAM_LOG_PROBS, row);
        double mass = f.labels ? fill_entries(call, &f, tables, row, upstream, of_log_prob) : 0;
        const double terms[TERMS] = {
            [TERM_ACTIVE] = w.active,
            [TERM_SOFTMAX] =
                upstream * mass - of_log_prob + upstream_at(call, SL_UPSTREAM_LSE, row),
            [TERM_LSE] = 2 * call->problem.z_loss * w.target * upstream,
            [TERM_TARGET] = upstream,
            [TERM_ENTROPY] = upstream_at(call, SL_UPSTREAM_ENTROPY, row),
        };
        for (int term = 0; term < TERMS; term++)
            sl_real_set(tables->terms, term * tables->rows + i, terms[term]);
    }
}

/* sum of q * (lse - z), or the divergence from the teacher. */
static inline double target_loss(const sl_call *call, const formula *f, int64_t row,
                                 const double *field, double log_sum) {
    double gain = call->gains.student;
    if (sl_has(call, FEATURE_TEACHER)) {
        double teacher_sum = field[FIELD_TEACHER_SUM] > 0 ? field[FIELD_TEACHER_SUM] : NAN;
        double gap = log_sum - log(teacher_sum);
        return sl_has(call, FEATURE_FORWARD_KL) ? field[FIELD_CROSS] / teacher_sum + gap
                                                : field[FIELD_CROSS] / field[FIELD_SUM] - gap;
    }
    double labels = field[FIELD_LABEL_MASS] * log_sum - gain * field[FIELD_LABEL];
    double dense = field[FIELD_DENSE_MASS] * log_sum - gain * field[FIELD_DENSE];
    return dense + (f->labels && f->one_label ? weighted(label_mass(f, row), labels) : labels);
}

static void report_argmax(sl_call *call, const formula *f, int64_t row, const double *field,
                          bool valid) {
    int64_t *argmax = sl_list(call, SL_ARGMAX);
    int64_t best =
        valid ? (int64_t)field[FIELD_BEST_HIGH] * CLASS_SPLIT + (int64_t)field[FIELD_BEST_LOW] : -1;
    bool correct = false;
    for (int64_t k = 0; valid && f->labels && k < f->entries; k++)
        correct |= f->labels[row * f->entries + k] == best && best != f->ignore_index;
    call->results.correct += correct;
    if (argmax)
        argmax[row] = best;
}

/* NaNs differ in their bits with the order of the merges. */
static inline double canonical(double value) {
    return isnan(value) ? NAN : value;
}

void sl_report_rows(sl_call *call, int64_t first_row, const sl_records *records) {
    formula f = formula_of(call);
    double gain = call->gains.student, *outputs[SL_ARGMAX] = {0};
    for (int which = SL_ROW_LOSS; which < SL_ARGMAX; which++)
        outputs[which] = sl_list(call, which);
    for (int64_t i = 0; i < records->rows; i++) {
        int64_t row = first_row + i;
        row_weights w = weights_of(&f, row);
        record r = sl_record_get(records, i);
        double sum = r.field[FIELD_SUM], values[SL_ARGMAX] = {0};
        if (w.active) {
            double log_sum = sum > 0 ? log(sum) : NAN, lse = gain * r.field[FIELD_MAX] + log_sum;
            double z_loss = weighted(call->problem.z_loss, w.target * lse * lse);
            values[SL_ROW_LOSS] = w.row * (target_loss(call, &f, row, r.field, log_sum) + z_loss);
            values[SL_ROW_Z_LOSS] = w.row * z_loss;
            values[SL_LOG_PROBS] = gain * r.field[FIELD_LABEL] - log_sum;
            values[SL_ENTROPY] = log_sum - gain * r.field[FIELD_MOMENT] / sum;
            values[SL_LSE] = lse;
        }
        call->results.sum += values[SL_ROW_LOSS];
        call->results.z_loss += values[SL_ROW_Z_LOSS];
        for (int which = SL_ROW_LOSS; which < SL_ARGMAX; which++)
            if (outputs[which])
                outputs[which][row] = canonical(values[which]);
        if (sl_has(call, FEATURE_ARGMAX))
            report_argmax(call, &f, row, r.field, w.active && sum > 0);
    }
}

bool sl_deliver_results(sl_call *call) {
    for (int which = SL_ROW_LOSS; which < SL_LISTS; which++)
        if (call->lists[which].name &&
            !sl_list_write(call->context, &call->context->workspace.lists[which],
                           &call->lists[which]))
            return false;
    shardloss_results *results = &call->results;
    results->sum = canonical(results->sum);
    results->loss = canonical(reduced(call, results->sum));
    results->z_loss = canonical(reduced(call, results->z_loss));
    *call->request.results = *results;
    return true;
}

#include "src/loss/rows.h"

#include "src/loss/lists.h"

/* With many short rows, the loops over rows are the call's cost. */
#define IN_LOOP static inline __attribute__((always_inline))

/* A call's lists and constants, by value, so that those loops keep them in registers. */
typedef struct formula {
    const int64_t *labels;
    const double *label_weights, *class_weights, *row_weights;
    const double *of_loss, *of_log_probs, *of_entropy, *of_lse; /* upstream gradients, a row each */
    int64_t entries, ignore_index, start, count;
    double label_share; /* of the target: 0 where the labels only mark rows */
    double z_loss, gain;
    int features;
    bool one_label, wide;
} formula;

typedef struct row_weights {
    bool active;
    double row;    /* r */
    double target; /* w_y */
} row_weights;

static formula formula_of(const sl_call *call) {
    bool marks_only = sl_has(call, FEATURE_SOFT_TARGETS | FEATURE_TEACHER);
    return (formula){.labels = sl_list(call, SL_LABELS),
                     .label_weights = sl_list(call, SL_LABEL_WEIGHTS),
                     .class_weights = marks_only ? NULL : sl_list(call, SL_CLASS_WEIGHTS),
                     .row_weights = sl_list(call, SL_ROW_WEIGHTS),
                     .of_loss = sl_list(call, SL_UPSTREAM_LOSS),
                     .of_log_probs = sl_list(call, SL_UPSTREAM_LOG_PROBS),
                     .of_entropy = sl_list(call, SL_UPSTREAM_ENTROPY),
                     .of_lse = sl_list(call, SL_UPSTREAM_LSE),
                     .entries = call->entries,
                     .ignore_index = call->problem.ignore_index,
                     .start = call->start,
                     .count = call->count,
                     .label_share = marks_only ? 0 : 1 - call->smoothing,
                     .z_loss = call->problem.z_loss,
                     .gain = call->gains.student,
                     .features = call->features,
                     .one_label = call->one_label,
                     .wide = call->wide};
}

enum { PLAIN_FEATURES = FEATURE_TERMS | FEATURE_LABELS };

static bool is_plain(const formula *f) {
    return f->features == PLAIN_FEATURES && f->one_label && !f->wide && f->z_loss == 0 &&
           !(f->class_weights || f->row_weights || f->of_log_probs || f->of_entropy || f->of_lse);
}

/* The same formula, with what is_plain has found as constants: the compiler makes a short loop. */
IN_LOOP formula as_plain(formula f) {
    return (formula){.labels = f.labels,
                     .of_loss = f.of_loss,
                     .entries = 1,
                     .ignore_index = f.ignore_index,
                     .start = f.start,
                     .count = f.count,
                     .label_share = 1,
                     .gain = f.gain,
                     .features = PLAIN_FEATURES,
                     .one_label = true};
}

IN_LOOP row_weights weights_of(const formula *f, int64_t row) {
    row_weights w = {!f->labels, f->row_weights ? f->row_weights[row] : 1, 1};
    for (int64_t k = 0; f->labels && k < f->entries; k++)
        w.active |= f->labels[row * f->entries + k] != f->ignore_index;
    if (w.active && f->labels && f->one_label && f->class_weights)
        w.target = f->class_weights[f->labels[row]];
    return w;
}

/* What a label that is not ignored adds to q. */
IN_LOOP double label_mass(const formula *f, int64_t entry) {
    return f->label_share * (f->class_weights ? f->class_weights[f->labels[entry]] : 1) *
           (f->label_weights ? f->label_weights[entry] : 1);
}

IN_LOOP double total_weight(formula f, int64_t rows, int64_t *count) {
    bool uniform = !f.row_weights && !f.class_weights;
    int64_t active = 0;
    double total = 0;
    for (int64_t row = 0; row < rows; row++) {
        row_weights w = weights_of(&f, row);
        active += w.active;
        if (!uniform)
            total += w.active ? w.row * w.target : 0;
    }
    *count = active;
    return uniform ? (double)active : total;
}

void sl_count_rows(sl_call *call) {
    formula f = formula_of(call);
    int64_t count = 0;
    double total = is_plain(&f) ? total_weight(as_plain(f), call->rows, &count)
                                : total_weight(f, call->rows, &count);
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
IN_LOOP double fill_entries(int64_t *table, const formula *f, const sl_tables *tables, int64_t row,
                            double upstream, double log_prob_upstream) {
    int64_t slots = distinct_slots(f->entries);
    int64_t line = tables->rows * f->entries;
    double total = 0;
    if (f->entries > 1)
        memset(table, 0xff, slots * sizeof *table);
    for (int64_t k = 0; f->labels && k < f->entries; k++) {
        int64_t given = row * f->entries + k, entry = given - tables->first_row * f->entries;
        int64_t label = f->labels[given];
        bool counts = label != f->ignore_index;
        double mass = counts ? label_mass(f, given) : 0;
        total += mass;
        bool owned = counts & (label >= f->start) & (label < f->start + f->count);
        int64_t class = tables->classes[entry] = (label - f->start) | ((int64_t)owned - 1);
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

IN_LOOP double upstream_at(const double *values, int64_t row) {
    return values ? values[row] : 0;
}

IN_LOOP void fill_rows(const sl_call *call, formula f, sl_tables tables) {
    double of_reduced = reduced(call, call->upstream.loss);
    int64_t *distinct = call->context->workspace.distinct.data;
    tables.entries.wide = tables.terms.wide = f.wide;
    for (int64_t i = 0; i < tables.rows; i++) {
        int64_t row = tables.first_row + i;
        row_weights w = weights_of(&f, row);
        double upstream = (of_reduced + upstream_at(f.of_loss, row)) * w.row;
        double of_log_prob = upstream_at(f.of_log_probs, row);
        double mass = fill_entries(distinct, &f, &tables, row, upstream, of_log_prob);
        const double terms[TERMS] = {
            [TERM_ACTIVE] = w.active,
            [TERM_SOFTMAX] = upstream * mass - of_log_prob + upstream_at(f.of_lse, row),
            [TERM_LSE] = weighted(f.z_loss, 2 * w.target * upstream),
            [TERM_TARGET] = upstream,
            [TERM_ENTROPY] = upstream_at(f.of_entropy, row),
        };
        RECORD_UNROLLED for (int term = 0; term < TERMS; term++) {
            sl_real_set(tables.terms, term * tables.rows + i, terms[term]);
        }
    }
}

void sl_fill_tables(const sl_call *call, const sl_tables *tables) {
    formula f = formula_of(call);
    if (is_plain(&f))
        fill_rows(call, as_plain(f), *tables);
    else if (sl_has(call, FEATURE_TERMS | FEATURE_LABELS))
        fill_rows(call, f, *tables);
}

/* sum of q * (lse - z), or the divergence from the teacher. */
IN_LOOP double target_loss(const formula *f, int64_t row, const double *field, double log_sum) {
    if (f->features & FEATURE_TEACHER) {
        double teacher_sum = field[FIELD_TEACHER_SUM] > 0 ? field[FIELD_TEACHER_SUM] : NAN;
        double gap = log_sum - log(teacher_sum);
        return f->features & FEATURE_FORWARD_KL ? field[FIELD_CROSS] / teacher_sum + gap
                                                : field[FIELD_CROSS] / field[FIELD_SUM] - gap;
    }
    double labels = field[FIELD_LABEL_MASS] * log_sum - f->gain * field[FIELD_LABEL];
    double dense = field[FIELD_DENSE_MASS] * log_sum - f->gain * field[FIELD_DENSE];
    return dense + (f->one_label ? weighted(label_mass(f, row), labels) : labels);
}

IN_LOOP void report_argmax(sl_call *call, const formula *f, int64_t row, const double *field,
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

IN_LOOP void report_rows(sl_call *call, formula f, int64_t first_row, sl_records records) {
    double *outputs[SL_ARGMAX] = {0}, loss_sum = call->results.sum, z_sum = call->results.z_loss;
    for (int which = SL_ROW_LOSS; which < SL_ARGMAX; which++)
        outputs[which] = sl_list(call, which);
    records.features = f.features;
    records.reals.wide = f.wide;
    for (int64_t i = 0; i < records.rows; i++) {
        int64_t row = first_row + i;
        row_weights w = weights_of(&f, row);
        record r = sl_record_get(&records, i);
        double sum = r.field[FIELD_SUM];
        double log_sum = !(sum > 0) ? NAN : f.wide ? log(sum) : logf((float)sum);
        double lse = f.gain * r.field[FIELD_MAX] + log_sum;
        double z_loss = w.active && f.z_loss != 0 ? w.row * f.z_loss * w.target * lse * lse : 0;
        double loss = w.active ? w.row * target_loss(&f, row, r.field, log_sum) + z_loss : 0;
        loss_sum += loss;
        z_sum += z_loss;
        const double values[] = {
            loss, z_loss, f.gain * r.field[FIELD_LABEL] - log_sum,
            f.features & FEATURE_ENTROPY ? log_sum - f.gain * r.field[FIELD_MOMENT] / sum : 0, lse};
        RECORD_UNROLLED for (int which = SL_ROW_LOSS; which < SL_ARGMAX; which++) {
            if (outputs[which])
                outputs[which][row] = w.active ? canonical(values[which - SL_ROW_LOSS]) : 0;
        }
        if (f.features & FEATURE_ARGMAX)
            report_argmax(call, &f, row, r.field, w.active && sum > 0);
    }
    call->results.sum = loss_sum;
    call->results.z_loss = z_sum;
}

void sl_report_rows(sl_call *call, int64_t first_row, const sl_records *records) {
    formula f = formula_of(call);
    if (is_plain(&f))
        report_rows(call, as_plain(f), first_row, *records);
    else
        report_rows(call, f, first_row, *records);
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
    sl_write_struct(call->request.results, results);
    return true;
}

/* What `prepare` and `finish` share: a row's target, and sums over rows. */
#ifndef SL_BATCH_H
#define SL_BATCH_H

/* NaNs differ in their bits with their origin, and with the order of the merges. */
INLINE wide canonical(wide value) {
    return value != value ? (wide)as_float(0x7fc00000u) : value;
}

/* The batch's targets. */
typedef struct {
    list labels, label_weights, class_weights, row_weights, temperatures;
    GLOBAL const long *order;
    bool is_ordered;
    long labels_a_row, ignore_index, vocabulary;
    wide label_share, z_loss;
} targets;

#define TARGET_BUFFERS                                                                             \
    GLOBAL uchar *labels, GLOBAL uchar *label_weights, GLOBAL uchar *class_weights,                \
        GLOBAL uchar *row_weights, GLOBAL uchar *temperatures

/* In a kernel that takes TARGET_BUFFERS and a workspace. */
#define TARGETS_OF(batch)                                                                          \
    {                                                                                              \
        list_of((batch).lists[LIST_LABELS], labels),                                               \
            list_of((batch).lists[LIST_LABEL_WEIGHTS], label_weights),                             \
            list_of((batch).lists[LIST_CLASS_WEIGHTS], class_weights),                             \
            list_of((batch).lists[LIST_ROW_WEIGHTS], row_weights),                                 \
            list_of((batch).lists[LIST_ROW_TEMPERATURES], temperatures),                           \
            AT(long, workspace, (batch).order), (batch).order != ABSENT, (batch).labels_a_row,     \
            (batch).ignore_index, (batch).vocabulary, wide_of_bits((batch).label_share),           \
            wide_of_bits((batch).z_loss)                                                           \
    }

/* With many short rows, the loops over rows are a call's cost. So the usual targets get a copy of
 * those loops, in which the compiler knows what is_plain has found. */
#define PLAIN_FEATURES (FEATURE_LOSS | FEATURE_ONE_LABEL)

INLINE bool is_plain(const targets *t, long features) {
    return !GPU_SHAPE && features == PLAIN_FEATURES && t->labels.type == KIND_SIGNED + 8 &&
           !t->class_weights.type && !t->row_weights.type && !t->is_ordered && t->z_loss == 0;
}

INLINE targets as_plain(targets t) {
    t.labels.type = KIND_SIGNED + 8;
    t.label_weights.type = t.class_weights.type = t.row_weights.type = t.temperatures.type = 0;
    t.is_ordered = false;
    t.labels_a_row = 1;
    t.label_share = 1;
    t.z_loss = 0;
    return t;
}

INLINE long callers_row(const targets *t, long row) {
    return t->is_ordered ? t->order[row] : row;
}

INLINE bool is_class(const targets *t, long label) {
    return (label != t->ignore_index) & ((ulong)label < (ulong)t->vocabulary);
}

/* What one of a row's labels adds to its target. */
INLINE wide mass_of(const targets *t, long row, long i, long label) {
    if (!is_class(t, label))
        return 0;
    return t->label_share * number_at(t->class_weights, label, 0, 1) *
           number_at(t->label_weights, row, i, 1);
}

typedef struct {
    bool is_active;
    wide weight;       /* the row's own */
    wide class_weight; /* of its one label, where that is the target; otherwise 1 */
    wide label_mass;
} row_target;

/* `row` is the caller's. */
INLINE row_target target_of(const targets *t, int features, long row) {
    row_target r = {!t->labels.type, number_at(t->row_weights, row, 0, 1), 1, 0};
    bool weighs = (features & FEATURE_ONE_LABEL) && !(features & FEATURE_OTHER);
    for (long i = 0; i < t->labels_a_row; i++) {
        long label = integer_at(t->labels, row, i);
        r.is_active |= label != t->ignore_index;
        r.label_mass += mass_of(t, row, i, label);
        if (weighs && is_class(t, label))
            r.class_weight = number_at(t->class_weights, label, 0, 1);
    }
    return r;
}

/* Sums over a block of rows. Each kernel says what they are of. */
typedef struct {
    long first_fault;
    ulong labels_hash, weights_hash;
    long count;
    wide sum, z_sum;
} tally;

INLINE tally empty_tally(void) {
    tally empty = {LONG_MAX, 0, 0, 0, 0, 0};
    return empty;
}

INLINE tally add_tallies(tally a, tally b) {
    tally both = {a.first_fault < b.first_fault ? a.first_fault : b.first_fault,
                  a.labels_hash + b.labels_hash,
                  a.weights_hash + b.weights_hash,
                  a.count + b.count,
                  a.sum + b.sum,
                  a.z_sum + b.z_sum};
    return both;
}

/* This member's part of one block of `length` things. */
#define EACH_OF_BLOCK(i, block, blocks, length)                                                    \
    for (long i = (length) * (block) / (blocks) + member_id(),                                     \
              end = (length) * ((block) + 1) / (blocks);                                           \
         i < end; i += GROUP)

/* Every member of the group calls it. */
INLINE void store_tally(GLOBAL tally *to, LOCAL tally *members, tally own) {
    if (GROUP > 1) {
        /* Two short serial sums take fewer barriers than a tree. */
        const int leaders = GROUP < 16 ? GROUP : 16, member = member_id();
        members[member] = own;
        group_barrier();
        for (int i = member + leaders; member < leaders && i < GROUP; i += leaders)
            own = add_tallies(own, members[i]);
        if (member < leaders)
            members[member] = own;
        group_barrier();
        for (int i = 1; member == 0 && i < leaders; i++)
            own = add_tallies(own, members[i]);
        group_barrier();
    }
    if (member_id() == 0)
        *to = own;
}

INLINE tally total_tally(GLOBAL const tally *tallies, long blocks) {
    tally total = empty_tally();
    for (long block = 0; block < blocks; block++)
        total = add_tallies(total, tallies[block]);
    return total;
}

/* A NaN row must show even where it has no weight. */
INLINE wide reduced(const job_batch *batch, wide denominator, wide sum) {
    if (!batch->is_mean)
        return sum;
    return denominator != 0 ? sum / denominator : sum != sum ? sum : 0;
}

/* Keeps a verdict's fault for shardloss_check, unless an earlier one is waiting. */
INLINE void keep_fault(const job_batch *batch, GLOBAL uchar *buffer,
                       GLOBAL const job_summary *verdict) {
    GLOBAL job_summary *unchecked = AT(job_summary, buffer, 0);
    if (!batch->waits && verdict->fault.code != FAULT_NONE && unchecked->fault.code == FAULT_NONE) {
        unchecked->fault = verdict->fault;
        unchecked->place = verdict->place;
    }
}

#endif

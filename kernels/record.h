/* A row's record, and how records merge. The kernels and the host both compile this.
 *
 * The includer defines `record_number` (a vector with one record a lane, or a double),
 * RECORD_FUNCTION, RECORD_UNROLLED, RECORD_LENGTH (the fields that a record has room for) and
 * record_exp(). Below, u is a logit before the gain, which makes z of it, d = u - max, and
 * e = exp(gain * d). A prime marks the same of the teacher. */
#ifndef SL_RECORD_H
#define SL_RECORD_H

enum {
    FIELD_MAX,
    FIELD_SUM,        /* sum of e */
    FIELD_LABEL,      /* sum of weight * d over the row's labels */
    FIELD_LABEL_MASS, /* sum of those weights */
    FIELD_DENSE,      /* sum of q * d, for the part of the target that covers every class */
    FIELD_DENSE_MASS, /* sum of that q */
    FIELD_MOMENT,     /* sum of e * d, for the entropy */
    /* Forward KL: sum of e' * (gain' * d' - gain * d). Reverse KL: the same, with the roles
     * swapped. The softmax's backward: sum of e times the output's gradient. */
    FIELD_CROSS,
    FIELD_TEACHER_MAX,
    FIELD_TEACHER_SUM,
    FIELD_BEST,      /* the largest raw logit, since a softcap can round distinct ones to a tie */
    FIELD_BEST_HIGH, /* its class is high * CLASS_SPLIT + low: two exact floats */
    FIELD_BEST_LOW,
    MOST_FIELDS
};

#define CLASS_SPLIT 1048576

/* NOLINTNEXTLINE(bugprone-macro-parentheses): the argument names a variable. */
#define EACH_FIELD(i) RECORD_UNROLLED for (int i = 0; i < RECORD_LENGTH; i++)

RECORD_FUNCTION int record_uses(int field, int features) {
    return field <= FIELD_SUM           ? 1
           : field <= FIELD_LABEL_MASS  ? features & FEATURE_LABELS
           : field <= FIELD_DENSE_MASS  ? features & FEATURE_DENSE
           : field == FIELD_MOMENT      ? features & FEATURE_ENTROPY
           : field == FIELD_CROSS       ? features & (FEATURE_TEACHER | FEATURE_PRODUCT)
           : field <= FIELD_TEACHER_SUM ? features & FEATURE_TEACHER
                                        : features & FEATURE_ARGMAX;
}

/* A stored record has the fields up to the last that its features use. */
#define RECORD_FIELDS(features)                                                                    \
    (1 + ((features)&FEATURE_ARGMAX    ? FIELD_BEST_LOW                                            \
          : (features)&FEATURE_TEACHER ? FIELD_TEACHER_SUM                                         \
          : (features)&FEATURE_PRODUCT ? FIELD_CROSS                                               \
          : (features)&FEATURE_ENTROPY ? FIELD_MOMENT                                              \
          : (features)&FEATURE_DENSE   ? FIELD_DENSE_MASS                                          \
          : (features)&FEATURE_LABELS  ? FIELD_LABEL_MASS                                          \
                                       : FIELD_SUM))

/* Whether records with the same maxima merge by adding this field. */
RECORD_FUNCTION int record_adds(int field) {
    return field != FIELD_MAX && field != FIELD_TEACHER_MAX && field < FIELD_BEST;
}

typedef struct {
    record_number field[RECORD_LENGTH];
} record;

typedef struct {
    record_number student, teacher;
} record_gains;

/* A product in which a weight of 0 wins over a masked class's infinity. */
RECORD_FUNCTION record_number weighted(record_number weight, record_number value) {
    return weight == (record_number)0 ? (record_number)0 : weight * value;
}

RECORD_FUNCTION record_number larger(record_number a, record_number b) {
    return a > b ? a : b;
}

/* The record of no classes. `lowest` is the lowest finite number, so that a masked logit has
 * d = -inf and never inf - inf. */
RECORD_FUNCTION record record_empty(record_number lowest) {
    record empty;
    EACH_FIELD(i) {
        empty.field[i] = i == FIELD_MAX || i == FIELD_TEACHER_MAX ? lowest
                         : i == FIELD_BEST                        ? (record_number)-INFINITY
                                                                  : (record_number)0;
    }
    return empty;
}

RECORD_FUNCTION record_number record_teacher_max(const record *r, int features) {
    return r->field[features & FEATURE_TEACHER ? FIELD_TEACHER_MAX : FIELD_MAX];
}

/* Restates a record relative to maxima that are no smaller than its own. */
RECORD_FUNCTION void record_rebase(record *r, int features, record_gains gains, record_number max,
                                   record_number teacher_max) {
    record_number *f = r->field;
    record_number shift = f[FIELD_MAX] - max, scale = record_exp(shift * gains.student);
    if (features & FEATURE_LABELS)
        f[FIELD_LABEL] += weighted(f[FIELD_LABEL_MASS], shift);
    if (features & FEATURE_DENSE)
        f[FIELD_DENSE] += weighted(f[FIELD_DENSE_MASS], shift);
    if (features & FEATURE_ENTROPY)
        f[FIELD_MOMENT] = weighted(scale, f[FIELD_MOMENT] + f[FIELD_SUM] * shift);
    if (features & FEATURE_PRODUCT)
        f[FIELD_CROSS] *= scale;
    if (features & FEATURE_TEACHER) {
        record_number teacher_shift = (f[FIELD_TEACHER_MAX] - teacher_max) * gains.teacher;
        record_number teacher_scale = record_exp(teacher_shift);
        record_number gap = teacher_shift - shift * gains.student;
        if (features & FEATURE_FORWARD_KL)
            f[FIELD_CROSS] =
                weighted(teacher_scale, f[FIELD_CROSS] + weighted(f[FIELD_TEACHER_SUM], gap));
        else
            f[FIELD_CROSS] = weighted(scale, f[FIELD_CROSS] - weighted(f[FIELD_SUM], gap));
        f[FIELD_TEACHER_SUM] *= teacher_scale;
        f[FIELD_TEACHER_MAX] = teacher_max;
    }
    f[FIELD_SUM] *= scale;
    f[FIELD_MAX] = max;
}

/* Takes the best class from `b` where it is better, or as good and lower. */
RECORD_FUNCTION void record_keep_best(record *a, const record *b) {
    const record_number *theirs = b->field;
    record_number *ours = a->field;
    record_number later = (ours[FIELD_BEST_HIGH] - theirs[FIELD_BEST_HIGH]) * CLASS_SPLIT +
                          (ours[FIELD_BEST_LOW] - theirs[FIELD_BEST_LOW]);
    record_number lead = theirs[FIELD_BEST] == ours[FIELD_BEST]  ? later
                         : theirs[FIELD_BEST] > ours[FIELD_BEST] ? (record_number)1
                                                                 : (record_number)0;
    EACH_FIELD(i) {
        if (i >= FIELD_BEST)
            ours[i] = lead > (record_number)0 ? theirs[i] : ours[i];
    }
}

/* Adds the sums of a record that has the same maxima. */
RECORD_FUNCTION void record_add(record *a, const record *b, int features) {
    EACH_FIELD(i) {
        if (record_adds(i) && record_uses(i, features))
            a->field[i] += b->field[i];
    }
}

/* a = a merged with b. It commutes bit for bit where the compiler fuses no multiply and add. */
RECORD_FUNCTION void record_merge(record *a, record b, int features, record_gains gains) {
    record_number max = larger(a->field[FIELD_MAX], b.field[FIELD_MAX]);
    record_number teacher_max =
        larger(record_teacher_max(a, features), record_teacher_max(&b, features));
    record_rebase(a, features, gains, max, teacher_max);
    record_rebase(&b, features, gains, max, teacher_max);
    record_add(a, &b, features);
    if (features & FEATURE_ARGMAX)
        record_keep_best(a, &b);
}

#endif

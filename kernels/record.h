/* A row's *record*: the sums over some of its classes from which every result follows.
 *
 * The includer defines `real`, and `number`: one real, or a vector of them. Below, u is a logit
 * after the softcap, t = (u - max) * gain * log2(e) is its *exponent*, and 2^t its *power*. */
#ifndef SL_RECORD_H
#define SL_RECORD_H

/* A backward pass may leave out the last four, and still finds the others in the same lines. */
enum {
    FIELD_MAX,
    FIELD_SUM,         /* of the powers */
    FIELD_LABEL,       /* one label: its u. Many: the sum of mass * t */
    FIELD_LABEL_MASS,  /* the sum of those masses */
    FIELD_DENSE,       /* the sum of q * t, for the part q of the target that covers every class */
    FIELD_DENSE_MASS,  /* the sum of that q */
    FIELD_TEACHER_MAX, /* the teacher's own two */
    FIELD_TEACHER_SUM,
    FIELD_STUDENT_CROSS, /* the sum of the powers, each times its cross_factor */
    FIELD_TEACHER_CROSS, /* the like with the teacher's powers */
    FIELD_COLDNESS,      /* 1 over the row's own temperature */
    FIELD_MOMENT,        /* the sum of power * t */
    FIELD_BEST,      /* the largest raw logit, since a softcap can round distinct ones to a tie */
    FIELD_BEST_HIGH, /* its class is high * CLASS_SPLIT + low: two exact floats */
    FIELD_BEST_LOW,
    FIELDS
};

#define CLASS_SPLIT 1048576

/* NOLINTNEXTLINE(bugprone-macro-parentheses): the argument names a variable. */
#define EACH_FIELD(i) UNROLLED for (int i = 0; i < FIELDS; i++)

INLINE bool record_uses(int field, int features) {
    switch (field) {
    case FIELD_LABEL:
        return features & FEATURE_LABELS;
    case FIELD_LABEL_MASS:
        return features & FEATURE_MANY_LABELS;
    case FIELD_DENSE:
    case FIELD_DENSE_MASS:
        return features & FEATURE_DENSE;
    case FIELD_TEACHER_MAX:
    case FIELD_TEACHER_SUM:
        return features & FEATURE_TEACHER;
    case FIELD_STUDENT_CROSS:
        return features & (FEATURE_REVERSE_KL | FEATURE_JENSEN_SHANNON | FEATURE_PRODUCT);
    case FIELD_TEACHER_CROSS:
        return features & (FEATURE_FORWARD_KL | FEATURE_JENSEN_SHANNON);
    case FIELD_COLDNESS:
        return features & FEATURE_ROW_TEMPERATURE;
    case FIELD_MOMENT:
        return features & FEATURE_ENTROPY;
    default:
        return field < FIELD_BEST || (features & FEATURE_ARGMAX);
    }
}

/* Whether records with the same maxima merge by adding this field. */
INLINE bool record_adds(int field, int features) {
    return record_uses(field, features) && field < FIELD_BEST && field != FIELD_MAX &&
           field != FIELD_TEACHER_MAX && field != FIELD_COLDNESS;
}

typedef struct {
    number field[FIELDS];
    number log_ratio; /* log2 of the whole row's sum over the teacher's; it is never stored */
} record;

/* What is the same for all rows of a call. */
typedef struct {
    int features;
    real constants[CONSTANTS];
} formula;

/* A walker has its features as a constant. The others read them as they run. */
#ifdef FEATURES
#define features_of(f) (FEATURES)
#else
#define features_of(f) ((f)->features)
#endif

/* Within a function whose formula is `f`. */
#define HAS(feature) ((features_of(f) & (feature)) != 0)

/* The record of no classes. Its maxima are finite, so that a masked logit has t = -inf, never
 * inf - inf. An earlier output needs no maximum. */
INLINE record record_empty(const formula *f, real lowest) {
    record empty;
    EACH_FIELD(i) {
        empty.field[i] = 0;
    }
    empty.field[FIELD_MAX] = empty.field[FIELD_TEACHER_MAX] = HAS(FEATURE_FROM_OUTPUT) ? 0 : lowest;
    empty.field[FIELD_BEST] = -INFINITY;
    empty.log_ratio = 0;
    return empty;
}

/* Keeps the maxima and the best class. */
INLINE void record_clear_sums(const formula *f, record *r) {
    EACH_FIELD(i) {
        if (record_adds(i, features_of(f)))
            r->field[i] = 0;
    }
}

/* Adds the sums of a record that has the same maxima. */
INLINE void record_add(const formula *f, record *into, const record *from) {
    EACH_FIELD(i) {
        if (record_adds(i, features_of(f)))
            into->field[i] += from->field[i];
    }
}

#endif

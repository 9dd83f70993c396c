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

/* A set of fields has a bit for each. A switch would serve too, but Intel's compiler can turn one
 * within a loop over the fields into a loop that never ends. */
INLINE int fields_if(int is_used, int first, int last) {
    return is_used ? (2 << last) - (1 << first) : 0;
}

INLINE bool record_uses(int field, int features) {
    const int of_student = FEATURE_REVERSE_KL | FEATURE_JENSEN_SHANNON | FEATURE_PRODUCT;
    const int of_teacher = FEATURE_FORWARD_KL | FEATURE_JENSEN_SHANNON;
    int used = fields_if(true, FIELD_MAX, FIELD_SUM) |
               fields_if(features & FEATURE_LABELS, FIELD_LABEL, FIELD_LABEL) |
               fields_if(features & FEATURE_MANY_LABELS, FIELD_LABEL_MASS, FIELD_LABEL_MASS) |
               fields_if(features & FEATURE_DENSE, FIELD_DENSE, FIELD_DENSE_MASS) |
               fields_if(features & FEATURE_TEACHER, FIELD_TEACHER_MAX, FIELD_TEACHER_SUM) |
               fields_if(features & of_student, FIELD_STUDENT_CROSS, FIELD_STUDENT_CROSS) |
               fields_if(features & of_teacher, FIELD_TEACHER_CROSS, FIELD_TEACHER_CROSS) |
               fields_if(features & FEATURE_ROW_TEMPERATURE, FIELD_COLDNESS, FIELD_COLDNESS) |
               fields_if(features & FEATURE_ENTROPY, FIELD_MOMENT, FIELD_MOMENT) |
               fields_if(features & FEATURE_ARGMAX, FIELD_BEST, FIELD_BEST_LOW);
    return used >> field & 1;
}

/* Whether records with the same maxima merge by adding this field. */
INLINE bool record_adds(int field, int features) {
    const int others = 1 << FIELD_MAX | 1 << FIELD_TEACHER_MAX | 1 << FIELD_COLDNESS |
                       fields_if(true, FIELD_BEST, FIELD_BEST_LOW);
    return record_uses(field, features) && !(others >> field & 1);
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

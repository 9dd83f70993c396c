/* One class of a row as the terms see it: its logit after the margin and the softcap, and how that
 * stands to the row's maximum. */
#ifndef SL_ELEMENT_H
#define SL_ELEMENT_H

#define LOG2_E ((real)1.4426950408889634)
#define LOG_2 ((real)0.69314718055994531)

/* The relative error that a power of two may have in f32. */
enum {
    PRECISION_COARSE, /* 1e-4: a fortieth of bf16's spacing */
    PRECISION_FINE,   /* 3e-6 */
    PRECISION_FULL    /* the type's own */
};

/* A product in which a weight of 0 wins over a masked class's infinity. */
INLINE number weighted(number weight, number value) {
    return weight * (weight == (number)0 ? (number)0 : value);
}

/* b, if either is NaN. That is one instruction. */
INLINE number larger(number a, number b) {
    return a > b ? a : b;
}

typedef struct {
    number value, slope; /* u, and the softcap's slope there */
    number other;        /* from the soft targets, the teacher or the output's gradient */
    number weight;       /* the class's */
} element;

/* What a lane past a row's end holds, with a weight of 0. It adds nothing to a record. */
#define NO_LOGIT (HAS(FEATURE_FROM_SOFTMAX) ? (real)0 : (real)-INFINITY)
#define NO_OTHER (HAS(FEATURE_TEACHER) ? (real)-INFINITY : (real)0)

/* One of the constants that the temperature divides, for this row. */
INLINE number tempered(const formula *f, const record *r, int which) {
    number value = f->constants[which];
    return HAS(FEATURE_ROW_TEMPERATURE) ? value * r->field[FIELD_COLDNESS] : value;
}

INLINE number rate_of(const formula *f, const record *r, int gain) {
    return tempered(f, r, gain) * LOG2_E;
}

typedef struct {
    number exponent, power;
    number teacher_exponent, teacher_power;
    /* In a second round, which knows both softmaxes: log2 of the teacher's over the student's, and
     * the smaller of the two over the larger. */
    number lead, ratio;
} standing;

/* The powers, but not the exponents, are 2^headroom too large. */
INLINE standing standing_of(const formula *f, const record *r, element e, number headroom,
                            int precision) {
    number below = HAS(FEATURE_FROM_OUTPUT) ? e.value : e.value - r->field[FIELD_MAX];
    number rate = HAS(FEATURE_FROM_OUTPUT) ? (number)LOG2_E : rate_of(f, r, CONSTANT_GAIN);
    standing s = {below * rate, e.value, 0, 0, 0, 0};
    if (!HAS(FEATURE_FROM_SOFTMAX))
        s.power = power_of_two(multiply_add(below, rate, headroom), precision);
    if (HAS(FEATURE_TEACHER)) {
        below = e.other - r->field[FIELD_TEACHER_MAX];
        rate = rate_of(f, r, CONSTANT_TEACHER_GAIN);
        s.teacher_exponent = below * rate;
        s.teacher_power = power_of_two(multiply_add(below, rate, headroom), precision);
    }
    if (HAS(FEATURE_SECOND_ROUND)) {
        s.lead = s.teacher_exponent - s.exponent + r->log_ratio;
        s.ratio = power_of_two(-larger(-s.lead, s.lead), PRECISION_FULL);
    }
    return s;
}

#endif

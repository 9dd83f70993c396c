/* The loss's terms. docs/mathematics.md has their formulas, and record.h the words used here.
 *
 * Each term has up to four functions: what an element adds to a record (_scan), how those sums
 * follow a rise of the maxima (_rebase), its value, and its share of a row's coefficients
 * (_gradient). The functions at the end call them all. With label_scan and record_keep_best, they
 * are all that a walker knows of the terms. */
#ifndef SL_TERMS_H
#define SL_TERMS_H

/* What the old maxima's exponents and powers become under new maxima. */
typedef standing rise;

/* A row's upstream gradients, and what else its gradient needs of the tables. */
typedef struct {
    number of_loss; /* with the row's weight */
    number of_log_prob, of_entropy, of_lse;
    number label_mass, z_weight;
} upstream;

/* An element's gradient is
 *   (power * (base + per_exponent * t + per_cross * cross_factor) - per_target * q - per_label *
 *   the mass of a label there) * slope,
 * where q is the dense target or the teacher's power. */
typedef struct {
    number base, per_exponent, per_cross, per_target, per_label;
    number headroom; /* the factors of powers are 2^headroom too small */
    number log_sum;
} coefficients;

/* A row with no sum has only masked classes. */
INLINE number sum_or_nan(number sum) {
    return sum > 0 ? sum : (number)NAN;
}

INLINE number log_sum_of(const record *r) {
    return logarithm(sum_or_nan(r->field[FIELD_SUM]));
}

/* Turns a sum of powers into a mean under the softmax. */
INLINE number inverse_sum(const formula *f, const record *r) {
    return HAS(FEATURE_FROM_OUTPUT) ? (number)1 : 1 / sum_or_nan(r->field[FIELD_SUM]);
}

/* ---- lse, and the z-loss z_weight * lse^2 ---- */

INLINE number lse_value(const formula *f, const record *r, number log_sum) {
    return multiply_add(r->field[FIELD_MAX], tempered(f, r, CONSTANT_GAIN), log_sum);
}

INLINE number z_loss_value(number z_weight, number lse) {
    return weighted(z_weight, lse * lse);
}

INLINE void lse_gradient(const formula *f, const record *r, const upstream *g, coefficients *k) {
    k->base += g->of_lse;
    if (any_above(g->z_weight, 0))
        k->base += weighted(2 * g->z_weight * g->of_loss, lse_value(f, r, log_sum_of(r)));
}

/* ---- Labels ---- */

/* Of the class whose u is `value`. The log-softmax, log_probs and top-k all come from here. */
INLINE number log_probability(const formula *f, const record *r, number value, number log_sum) {
    return multiply_add(value - r->field[FIELD_MAX], tempered(f, r, CONSTANT_GAIN), -log_sum);
}

/* For an entry in this shard; a lane with none has a mass of 0. The maxima must be finite. */
INLINE void label_scan(const formula *f, record *r, element e, number mass) {
    if (HAS(FEATURE_ONE_LABEL)) {
        r->field[FIELD_LABEL] += weighted(mass, e.value);
    } else {
        r->field[FIELD_LABEL] += weighted(mass, standing_of(f, r, e, 0, PRECISION_FULL).exponent);
        r->field[FIELD_LABEL_MASS] += mass;
    }
}

INLINE void label_rebase(record *r, rise by) {
    r->field[FIELD_LABEL] += weighted(r->field[FIELD_LABEL_MASS], by.exponent);
}

INLINE number label_value(const formula *f, const record *r, number log_sum, number label_mass) {
    if (HAS(FEATURE_ONE_LABEL))
        return weighted(label_mass, -log_probability(f, r, r->field[FIELD_LABEL], log_sum));
    return r->field[FIELD_LABEL_MASS] * log_sum - r->field[FIELD_LABEL] * LOG_2;
}

INLINE void label_gradient(const formula *f, const upstream *g, coefficients *k) {
    number whole = g->of_loss * g->label_mass - g->of_log_prob;
    k->base += whole;
    k->per_label = HAS(FEATURE_ONE_LABEL) ? whole : g->of_loss;
}

/* ---- The dense target: smoothing and soft targets ---- */

/* The target is dense_unit * dense_target. Plain smoothing then sums whole numbers. */
INLINE real dense_unit(const formula *f) {
    return HAS(FEATURE_SOFT_TARGETS) ? (real)1 : f->constants[CONSTANT_UNIFORM];
}

INLINE number dense_target(const formula *f, element e) {
    if (!HAS(FEATURE_SOFT_TARGETS))
        return e.weight;
    number smoothed =
        multiply_add(e.other, f->constants[CONSTANT_SOFT], f->constants[CONSTANT_UNIFORM]);
    return e.weight * (HAS(FEATURE_SMOOTHING) ? smoothed : e.other);
}

INLINE void dense_scan(const formula *f, record *r, element e, standing s) {
    number q = dense_target(f, e);
    r->field[FIELD_DENSE] += weighted(q, s.exponent);
    r->field[FIELD_DENSE_MASS] += q;
}

INLINE void dense_rebase(record *r, rise by) {
    r->field[FIELD_DENSE] += weighted(r->field[FIELD_DENSE_MASS], by.exponent);
}

INLINE number dense_value(const formula *f, const record *r, number log_sum) {
    return (r->field[FIELD_DENSE_MASS] * log_sum - r->field[FIELD_DENSE] * LOG_2) * dense_unit(f);
}

INLINE void dense_gradient(const formula *f, const record *r, const upstream *g, coefficients *k) {
    k->per_target = g->of_loss * dense_unit(f);
    k->base += k->per_target * r->field[FIELD_DENSE_MASS];
}

/* ---- Entropy ---- */

/* For a product with the power, which is 0 at a masked class. */
INLINE number finite_exponent(standing s) {
    return larger(-2000, s.exponent);
}

INLINE void entropy_scan(record *r, standing s) {
    r->field[FIELD_MOMENT] = multiply_add(s.power, finite_exponent(s), r->field[FIELD_MOMENT]);
}

INLINE void entropy_rebase(record *r, rise by) {
    number moved = r->field[FIELD_MOMENT] + weighted(r->field[FIELD_SUM], by.exponent);
    r->field[FIELD_MOMENT] = weighted(by.power, moved);
}

INLINE number entropy_value(const formula *f, const record *r, number log_sum) {
    return log_sum - r->field[FIELD_MOMENT] * inverse_sum(f, r) * LOG_2;
}

INLINE void entropy_gradient(const formula *f, const record *r, const upstream *g,
                             coefficients *k) {
    k->per_exponent = -g->of_entropy * LOG_2;
    k->base -= k->per_exponent * r->field[FIELD_MOMENT] * inverse_sum(f, r);
}

/* ---- Divergences from a teacher, and the softmax's backward pass ---- */

/* The factors of the student's power and of the teacher's, in the record's two cross sums. */
typedef struct {
    number student, teacher;
} cross_factors;

/* For Jensen-Shannon they are log2(p / m) and log2(s / m), with m the mixture. */
INLINE cross_factors mixture_factors(const formula *f, standing s) {
    const real of_teacher = f->constants[CONSTANT_TEACHER_SHARE];
    const real of_student = f->constants[CONSTANT_STUDENT_SHARE];
    number lead = s.lead, ratio = s.ratio;
    number share = lead > 0 ? (number)of_student : (number)of_teacher; /* the smaller one's */
    number mixed = multiply_add(ratio, share, lead > 0 ? (number)of_teacher : (number)of_student);
    /* Near 1, rounding takes most of a small share's effect, which is put back. */
    number lost = mixed > (real)0.5 ? multiply_add(ratio - 1, share, 1 - mixed) : (number)0;
    number of_larger = lead == 0 ? (number)0 : (logarithm(mixed) + lost) * -LOG2_E;
    cross_factors c = {of_larger - larger(lead, 0), of_larger - larger(-lead, 0)};
    return c;
}

INLINE cross_factors cross_factors_of(const formula *f, element e, standing s) {
    number gap = s.teacher_exponent - s.exponent;
    cross_factors c = {HAS(FEATURE_PRODUCT) ? e.other : -gap, gap};
    return HAS(FEATURE_JENSEN_SHANNON) ? mixture_factors(f, s) : c;
}

INLINE number log_ratio_of(const record *r) {
    number ratio = sum_or_nan(r->field[FIELD_SUM]) / sum_or_nan(r->field[FIELD_TEACHER_SUM]);
    return logarithm(ratio) * LOG2_E;
}

INLINE void cross_scan(const formula *f, record *r, element e, standing s) {
    r->field[FIELD_TEACHER_SUM] += s.teacher_power;
    /* The mixture needs both softmaxes, which only the second round knows. */
    if (HAS(FEATURE_JENSEN_SHANNON) && !HAS(FEATURE_SECOND_ROUND))
        return;
    cross_factors c = cross_factors_of(f, e, s);
    if (record_uses(FIELD_STUDENT_CROSS, features_of(f)))
        r->field[FIELD_STUDENT_CROSS] +=
            HAS(FEATURE_PRODUCT) ? s.power * c.student : weighted(s.power, c.student);
    if (record_uses(FIELD_TEACHER_CROSS, features_of(f)))
        r->field[FIELD_TEACHER_CROSS] += weighted(s.teacher_power, c.teacher);
}

/* Only a KL's factors move with the maxima. */
INLINE void cross_rebase(const formula *f, record *r, rise by) {
    number *field = r->field, gap = by.teacher_exponent - by.exponent;
    if (HAS(FEATURE_REVERSE_KL))
        field[FIELD_STUDENT_CROSS] -= weighted(field[FIELD_SUM], gap);
    if (HAS(FEATURE_FORWARD_KL))
        field[FIELD_TEACHER_CROSS] += weighted(field[FIELD_TEACHER_SUM], gap);
    field[FIELD_STUDENT_CROSS] = HAS(FEATURE_PRODUCT)
                                     ? by.power * field[FIELD_STUDENT_CROSS]
                                     : weighted(by.power, field[FIELD_STUDENT_CROSS]);
    field[FIELD_TEACHER_CROSS] = weighted(by.teacher_power, field[FIELD_TEACHER_CROSS]);
    field[FIELD_TEACHER_SUM] *= by.teacher_power;
}

/* Rounding must not take it below 0. */
INLINE number divergence_value(const formula *f, const record *r) {
    number student = r->field[FIELD_STUDENT_CROSS] * inverse_sum(f, r);
    number teacher = r->field[FIELD_TEACHER_CROSS] / sum_or_nan(r->field[FIELD_TEACHER_SUM]);
    number bits = HAS(FEATURE_FORWARD_KL)   ? teacher + log_ratio_of(r)
                  : HAS(FEATURE_REVERSE_KL) ? student - log_ratio_of(r)
                                            : teacher * f->constants[CONSTANT_TEACHER_SHARE] +
                                                  student * f->constants[CONSTANT_STUDENT_SHARE];
    return larger(0, bits * LOG_2);
}

INLINE void cross_gradient(const formula *f, const record *r, const upstream *g, coefficients *k) {
    if (HAS(FEATURE_FORWARD_KL)) {
        k->base += g->of_loss;
        k->per_target = g->of_loss / sum_or_nan(r->field[FIELD_TEACHER_SUM]);
        return;
    }
    real share = HAS(FEATURE_JENSEN_SHANNON) ? f->constants[CONSTANT_STUDENT_SHARE] : (real)1;
    k->per_cross = HAS(FEATURE_PRODUCT) ? (number)1 : g->of_loss * (share * LOG_2);
    k->base -= k->per_cross * r->field[FIELD_STUDENT_CROSS] * inverse_sum(f, r);
}

/* ---- Argmax ---- */

/* Takes a logit of class high * CLASS_SPLIT + low if it is better, or as good and lower. */
INLINE void record_keep_best(record *r, number best, number high, number low) {
    number *field = r->field;
    number later = (field[FIELD_BEST_HIGH] - high) * CLASS_SPLIT + (field[FIELD_BEST_LOW] - low);
    number lead = best == field[FIELD_BEST]  ? later
                  : best > field[FIELD_BEST] ? (number)1
                                             : (number)0;
    field[FIELD_BEST] = lead > 0 ? best : field[FIELD_BEST];
    field[FIELD_BEST_HIGH] = lead > 0 ? high : field[FIELD_BEST_HIGH];
    field[FIELD_BEST_LOW] = lead > 0 ? low : field[FIELD_BEST_LOW];
}

/* ---- All terms together ---- */

#define FEATURE_CROSS (FEATURE_TEACHER | FEATURE_PRODUCT)

/* Adds an element to a record whose maxima are no smaller than its own. */
INLINE void record_scan_given(const formula *f, record *r, element e, standing s) {
    r->field[FIELD_SUM] += s.power;
    if (HAS(FEATURE_DENSE))
        dense_scan(f, r, e, s);
    if (HAS(FEATURE_ENTROPY))
        entropy_scan(r, s);
    if (HAS(FEATURE_CROSS))
        cross_scan(f, r, e, s);
}

INLINE void record_scan(const formula *f, record *r, element e, int precision) {
    record_scan_given(f, r, e, standing_of(f, r, e, -(real)0, precision));
}

/* Restates a record relative to maxima of u, and of the teacher's logits, that are no smaller. */
INLINE void record_rebase(const formula *f, record *r, number max, number teacher_max) {
    if (HAS(FEATURE_FROM_OUTPUT))
        return;
    element old = {r->field[FIELD_MAX], 1, r->field[FIELD_TEACHER_MAX], 1};
    r->field[FIELD_MAX] = max;
    r->field[FIELD_TEACHER_MAX] = teacher_max;
    rise by = standing_of(f, r, old, -(real)0, PRECISION_FULL);
    if (HAS(FEATURE_MANY_LABELS))
        label_rebase(r, by);
    if (HAS(FEATURE_DENSE))
        dense_rebase(r, by);
    if (HAS(FEATURE_ENTROPY))
        entropy_rebase(r, by);
    if (HAS(FEATURE_CROSS))
        cross_rebase(f, r, by);
    r->field[FIELD_SUM] *= by.power;
}

/* The record of both sets of classes. It commutes bit for bit. */
INLINE void record_merge(const formula *f, record *into, record from) {
    number max = larger(into->field[FIELD_MAX], from.field[FIELD_MAX]);
    number teacher_max = larger(into->field[FIELD_TEACHER_MAX], from.field[FIELD_TEACHER_MAX]);
    record_rebase(f, into, max, teacher_max);
    record_rebase(f, &from, max, teacher_max);
    record_add(f, into, &from);
    if (HAS(FEATURE_ARGMAX))
        record_keep_best(into, from.field[FIELD_BEST], from.field[FIELD_BEST_HIGH],
                         from.field[FIELD_BEST_LOW]);
}

/* A whole row's loss, without its weight and z-loss. It is NaN if the sum is. */
INLINE number record_loss(const formula *f, const record *r, number log_sum, number label_mass) {
    number loss = log_sum - log_sum;
    if (HAS(FEATURE_LABELS))
        loss += label_value(f, r, log_sum, label_mass);
    if (HAS(FEATURE_DENSE))
        loss += dense_value(f, r, log_sum);
    if (HAS(FEATURE_TEACHER))
        loss += divergence_value(f, r);
    return loss;
}

/* Under a large loss scale, a power that underflows can still make a gradient. */
INLINE void make_headroom(const formula *f, coefficients *k) {
    number size = larger(-k->base, k->base) + larger(-k->per_exponent, k->per_exponent) +
                  larger(-k->per_cross, k->per_cross);
    if (HAS(FEATURE_FORWARD_KL))
        size += larger(-k->per_target, k->per_target);
    number shrink = size > 16 ? (number)0x1p-40f : (number)1;
    k->headroom = size > 16 ? (number)40 : (number)0;
    k->base *= shrink;
    k->per_exponent *= shrink;
    k->per_cross *= shrink;
    if (HAS(FEATURE_FORWARD_KL))
        k->per_target *= shrink;
}

/* What emit needs of a whole row, beside its record. */
INLINE coefficients coefficients_of(const formula *f, record *r, const upstream *g) {
    coefficients k = {0, 0, 0, 0, 0, -(real)0, 0};
    number inverse = inverse_sum(f, r);
    if (HAS(FEATURE_EMIT_OUTPUT)) {
        k.base = inverse;
        k.log_sum = log_sum_of(r);
        return k;
    }
    lse_gradient(f, r, g, &k);
    if (HAS(FEATURE_LABELS))
        label_gradient(f, g, &k);
    if (HAS(FEATURE_DENSE))
        dense_gradient(f, r, g, &k);
    if (HAS(FEATURE_ENTROPY))
        entropy_gradient(f, r, g, &k);
    if (HAS(FEATURE_CROSS))
        cross_gradient(f, r, g, &k);
    if (HAS(FEATURE_JENSEN_SHANNON))
        r->log_ratio = log_ratio_of(r);
    number chain = tempered(f, r, CONSTANT_CHAIN);
    k.base = k.base * chain * inverse;
    k.per_exponent = k.per_exponent * chain * inverse;
    k.per_cross = k.per_cross * chain * inverse;
    k.per_target *= chain;
    k.per_label *= chain;
    if (!HAS(FEATURE_FROM_SOFTMAX))
        make_headroom(f, &k);
    return k;
}

/* output_of, for a walker that has a quicker way to the element's standing. */
INLINE number output_given(const formula *f, const record *r, const coefficients *k, element e,
                           standing s, bool is_label, number mass) {
    if (HAS(FEATURE_EMIT_LOG_SOFTMAX))
        return log_probability(f, r, e.value, k->log_sum);
    if (HAS(FEATURE_EMIT_SOFTMAX))
        return k->base * s.power;
    number factor = k->base;
    if (HAS(FEATURE_ENTROPY))
        factor = multiply_add(k->per_exponent, finite_exponent(s), factor);
    if (HAS(FEATURE_CROSS) && !HAS(FEATURE_FORWARD_KL)) {
        number cross = cross_factors_of(f, e, s).student;
        factor = multiply_add(k->per_cross, s.power == 0 ? (number)0 : cross, factor);
    }
    number out = factor * s.power;
    if (HAS(FEATURE_DENSE))
        out = multiply_add(-k->per_target, dense_target(f, e), out);
    if (HAS(FEATURE_FORWARD_KL))
        out -= k->per_target * s.teacher_power;
    if (is_label)
        out = multiply_add(-k->per_label, mass, out);
    return HAS(FEATURE_SOFTCAP) ? out * e.slope : out;
}

/* An element's softmax, log-softmax or gradient. At a label's class, `mass` is its entry's, and the
 * result is still to be multiplied by label_logit's slope. */
INLINE number output_of(const formula *f, const record *r, const coefficients *k, element e,
                        bool is_label, number mass, int precision) {
    return output_given(f, r, k, e, standing_of(f, r, e, k->headroom, precision), is_label, mass);
}

#endif

/* From a row's record and terms to the few numbers that emit needs. */

/* What emit needs of a row. With d = u - max and e = exp(gain * d), an output is
 *   e * (base + per_d * d + per_other * other) - per_target * q. */
typedef struct {
    per_row max, teacher_max, log_sum, active;
    per_row base, per_d, per_other, per_target;
    per_row lift;     /* the factors of e are 2^lift too small */
    per_row log_base; /* of the true base's size, where an output IS_ONE_POWER */
} factors;

/* A row with no sum has only masked classes. */
INLINE per_row sum_or_nan(per_row sum) {
    return sum > 0 ? sum : NAN;
}

/* The factors of the gradient with respect to z; see the row's terms in job.h. */
INLINE void gradient_factors(factors *k, const record *r, const unit *u, int vector,
                             per_row inverse) {
    const per_row *f = r->field;
    real gain = u->numbers[NUMBER_GAIN];
    /* With no terms this is the backward of the softmax, or of the log-softmax, whose upstream
     * gradient acts as a soft target of the opposite sign. */
    per_row target = -1, softmax = 0;
    if (HAS(FEATURE_TERMS)) {
        long terms = u->job->terms_at;
        per_row per_lse = load_table(u, terms, TERM_LSE, vector);
        k->active = load_table(u, terms, TERM_ACTIVE, vector);
        target = load_table(u, terms, TERM_TARGET, vector);
        softmax = load_table(u, terms, TERM_SOFTMAX, vector);
        if (any((vec)per_lse != 0))
            softmax += weighted(per_lse, f[FIELD_MAX] * gain + log(f[FIELD_SUM]));
    }
    if (HAS(FEATURE_DENSE)) {
        softmax += target * f[FIELD_DENSE_MASS];
        k->per_target = target;
    }
    if (HAS(FEATURE_FORWARD_KL)) {
        softmax += target;
        k->per_target = target / sum_or_nan(f[FIELD_TEACHER_SUM]);
    }
    if (HAS(FEATURE_REVERSE_KL | FEATURE_PRODUCT)) {
        softmax += (HAS(FEATURE_PRODUCT) ? target : -target) * f[FIELD_CROSS] * inverse;
        k->per_other = -target;
    }
    if (HAS(FEATURE_REVERSE_KL))
        k->per_d = target * gain;
    if (HAS(FEATURE_ENTROPY)) {
        per_row entropy = load_table(u, u->job->terms_at, TERM_ENTROPY, vector) * gain;
        softmax += entropy * f[FIELD_MOMENT] * inverse;
        k->per_d -= entropy;
    }
    k->base = softmax;
}

INLINE factors factors_of(const record *r, const unit *u, int vector) {
    const per_row *f = r->field;
    per_row sum = HAS(FEATURE_FROM_OUTPUT) ? 1 : sum_or_nan(f[FIELD_SUM]), inverse = 1 / sum;
    factors k = {f[FIELD_MAX], record_teacher_max(r, FEATURES), 0, 1, 1};
    if (HAS(FEATURE_EMIT_LOG_SOFTMAX))
        k.log_sum = OF_ROWS(tame(log(sum)));
    if (!HAS(FEATURE_EMIT_OUTPUT))
        gradient_factors(&k, r, u, vector, inverse);
    real chain = HAS(FEATURE_EMIT_OUTPUT) ? 1 : u->numbers[NUMBER_CHAIN];
    per_row scale = inverse * chain, root = 1;
    /* Kept powers are relative to the shard's own max. Half the way at a time does not underflow.
     */
    if (keeps_powers(u))
        root = record_exp((load_table(u, u->job->maxima_at, 0, 0) - k.max) *
                          (u->numbers[NUMBER_GAIN] / 2));
    k.base = k.base * scale * root * root;
    k.per_d = k.per_d * scale * root * root;
    k.per_other = k.per_other * scale * root * root;
    if (IS_ONE_POWER)
        k.log_base = log2(fabs(k.base));
    per_row size = fabs(k.base) + fabs(k.per_d) + fabs(k.per_other);
    k.lift = size > 16 ? (per_row)LIFT : (per_row)0;
    scale = k.lift != 0 ? (per_row)UNLIFT : (per_row)1;
    k.base = OF_ROWS(tame(k.base * scale));
    k.per_d = OF_ROWS(tame(k.per_d * scale));
    k.per_other = OF_ROWS(tame(k.per_other * scale));
    k.per_target = OF_ROWS(tame(k.per_target * chain));
    return k;
}

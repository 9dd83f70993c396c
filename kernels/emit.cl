/* Emit: one write of a unit's softmax, log-softmax or gradient, from each row's whole record. */

/* The coarse exponential serves only where nothing is subtracted from it. */
#define EMIT_DEGREE                                                                                \
    (TYPE == TYPE_BF16 && !HAS(FEATURE_DENSE | FEATURE_OTHER | FEATURE_ENTROPY) ? DEGREE_COARSE    \
                                                                                : SCAN_DEGREE)

/* What emit needs of a row. With d = u - max and e = exp(gain * d), an output is
 *   e * (base + per_d * d + per_other * other) - per_target * q. */
typedef struct {
    vec max, teacher_max, log_sum, active;
    vec base, per_d, per_other, per_target;
    vec lift; /* e is computed 2^lift too large, and its factors that much too small */
} factors;

/* A row with no sum has only masked classes. */
INLINE vec sum_or_nan(vec sum) {
    return sum > 0 ? sum : NAN;
}

/* The factors of the gradient with respect to z; see the row's terms in job.h. */
INLINE void gradient_factors(factors *k, const record *r, const unit *u, int vector, vec inverse) {
    const vec *f = r->field;
    real gain = number(u, NUMBER_GAIN);
    /* With no terms this is the backward of the softmax, or of the log-softmax, whose upstream
     * gradient acts as a soft target of the opposite sign. */
    vec target = -1, softmax = 0;
    if (HAS(FEATURE_TERMS)) {
        long terms = u->job->terms_at;
        vec per_lse = load_table(u, terms, TERM_LSE, vector);
        k->active = load_table(u, terms, TERM_ACTIVE, vector);
        target = load_table(u, terms, TERM_TARGET, vector);
        softmax = load_table(u, terms, TERM_SOFTMAX, vector);
        if (any(per_lse != 0))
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
        vec entropy = load_table(u, u->job->terms_at, TERM_ENTROPY, vector) * gain;
        softmax += entropy * f[FIELD_MOMENT] * inverse;
        k->per_d -= entropy;
    }
    k->base = softmax;
}

INLINE factors factors_of(const record *r, const unit *u, int vector) {
    const vec *f = r->field;
    vec sum = HAS(FEATURE_FROM_OUTPUT) ? 1 : sum_or_nan(f[FIELD_SUM]), inverse = 1 / sum;
    factors k = {f[FIELD_MAX], f[FIELD_TEACHER_MAX], 0, 1, inverse, 0, 0, 0, 0};
    if (HAS(FEATURE_EMIT_LOG_SOFTMAX))
        k.log_sum = log(sum);
    if (HAS(FEATURE_EMIT_OUTPUT))
        return k;
    gradient_factors(&k, r, u, vector, inverse);
    real chain = number(u, NUMBER_CHAIN);
    vec scale = inverse * chain;
    k.per_target *= chain;
    /* Under a large loss scale, a probability that underflows can still make a gradient. */
    if (!HAS(FEATURE_FROM_SOFTMAX)) {
        mask large = (fabs(k.base) + fabs(k.per_d) + fabs(k.per_other)) * scale > 16;
        k.lift = large ? (vec)40 : (vec)0;
        scale = large ? scale * 0x1p-40f : scale;
        if (HAS(FEATURE_FORWARD_KL))
            k.per_target = large ? k.per_target * 0x1p-40f : k.per_target;
    }
    k.base *= scale;
    k.per_d *= scale;
    k.per_other *= scale;
    return k;
}

/* `label` is subtracted from the gradient: it is 0 but at a label's class. */
INLINE vec emit_vector(const factors *k, const unit *u, elements e, vec label, int degree) {
    real gain = HAS(FEATURE_FROM_OUTPUT) ? 1 : number(u, NUMBER_GAIN);
    vec slope, value = transformed(u, e.logit, &slope);
    vec d = HAS(FEATURE_FROM_OUTPUT) ? value : value - k->max;
    if (HAS(FEATURE_EMIT_LOG_SOFTMAX))
        return d * gain - k->log_sum;
    vec power = HAS(FEATURE_FROM_SOFTMAX) ? value : power_of_two(d * (gain * LOG2_E) + k->lift, degree);
    vec out = power * k->base;
    if (HAS(FEATURE_EMIT_SOFTMAX))
        return out;
    vec other = e.other;
    if (HAS(FEATURE_TEACHER))
        other = (other - k->teacher_max) * number(u, NUMBER_TEACHER_GAIN);
    if (HAS(FEATURE_DENSE))
        out = power * k->base - k->per_target * dense_target(u, e);
    if (HAS(FEATURE_FORWARD_KL))
        out -= k->per_target * power_of_two(other * LOG2_E + k->lift, degree);
    if (HAS(FEATURE_ENTROPY | FEATURE_REVERSE_KL | FEATURE_PRODUCT)) {
        vec rest = HAS(FEATURE_ENTROPY | FEATURE_REVERSE_KL) ? k->per_d * d : -(real)0;
        if (HAS(FEATURE_REVERSE_KL | FEATURE_PRODUCT))
            rest += k->per_other * other;
        out = add_weighted(out, power, rest);
    }
    out -= label;
    if (HAS(FEATURE_SOFTCAP))
        out *= slope;
    return ACROSS && HAS(FEATURE_TERMS) ? (k->active != 0 ? out : 0) : out;
}

/* `count` vectors, all loaded before any is stored, since the output may be an input. */
INLINE void emit_block(const factors *k, const unit *u, int vector, long class, long end, int count,
                       bool packed, bool stream, bool zeros) {
    elements block[UNROLL];
    UNROLLED for (int i = 0; i < UNROLL; i++) {
        if (i < count && !zeros)
            block[i] = load_elements(u, spot_at(u, vector, class + i * STEP, end, packed));
    }
    UNROLLED for (int i = 0; i < UNROLL; i++) {
        if (i >= count)
            continue;
        spot s = spot_at(u, vector, class + i * STEP, end, packed);
        vec out = zeros ? 0 : emit_vector(k, u, block[i], 0, EMIT_DEGREE);
        if (packed)
            store_packed(address_of(u, VIEW_OUTPUT, s), TYPE, out, stream);
        else
            store_lanes(address_of(u, VIEW_OUTPUT, s), TYPE, lane_stride(u, VIEW_OUTPUT), s.lanes, out);
        if (packed && !zeros && !ACROSS && i * LANES * bytes_of(TYPE) % 64 == 0)
            PREFETCH(address_of(u, VIEW_LOGITS, s) +
                     u->job->rows_ahead * u->job->views[VIEW_LOGITS].row_strides[0] * bytes_of(TYPE));
    }
}

/* The classes [begin, end), or zeros there. Stores start at a vector boundary of the output. */
INLINE void emit_classes(const factors *k, const unit *u, long begin, long end, bool zeros) {
    long head = ACROSS ? 0 : misalignment(u, VIEW_OUTPUT, begin);
    bool packed = is_packed(u, VIEW_OUTPUT, begin + head) && (zeros || inputs_packed(u, begin + head));
    bool stream = u->job->stream && misalignment(u, VIEW_OUTPUT, begin + head) == 0;
    if (head && u->member == 0)
        emit_block(k, u, 0, begin, min(end, begin + head), 1, false, false, zeros);
    long class = begin + head + u->member * SPAN;
    int whole = !packed ? 0 : ACROSS ? min(PANEL, u->rows / LANES) : 1;
    if (!ACROSS && packed)
        for (; class + BLOCK - STEP + SPAN <= end; class += BLOCK)
            emit_block(k, u, 0, class, end, UNROLL, true, stream, zeros);
    for (; class < end; class += STEP) {
        int v = 0;
        if (class + SPAN <= end)
            for (; v < whole; v++)
                emit_block(&k[PANEL == 1 ? 0 : v], u, v, class, end, 1, true, stream, zeros);
        for (; v < vectors_of(u); v++)
            emit_block(&k[PANEL == 1 ? 0 : v], u, v, class, end, 1, false, false, zeros);
    }
}

/* The gradient at the labels is computed before the logits are overwritten, and stored after. */
INLINE void compute_labels(const factors *k, const unit *u, int vector) {
    for (long entry = u->member * SPAN; entry < u->job->entries; entry += STEP) {
        entries e = entries_at(u, vector, entry);
        elements found;
        vec owned;
        if (!gather_entries(u, e, &found, &owned))
            continue;
        vec label = load_entries(u, e, ENTRY_COEFFICIENT) * number(u, NUMBER_CHAIN);
        stored out = narrow(emit_vector(k, u, found, label, DEGREE_FULL), REAL_TYPE);
        EACH_LANE(lane, e.lanes) {
            if (entry_class(u, e, lane) >= 0)
                write_lane(&out, lane, entry_numbers(u, e, ENTRY_OUTPUT), lane * e.stride, REAL_TYPE);
        }
    }
}

INLINE void store_labels(const unit *u, int vector) {
    for (long entry = u->member * SPAN; entry < u->job->entries; entry += STEP) {
        entries e = entries_at(u, vector, entry);
        stored values = {0, 0, 0};
        EACH_LANE(lane, e.lanes) {
            if (entry_class(u, e, lane) >= 0)
                read_lane(&values, lane, entry_numbers(u, e, ENTRY_OUTPUT), lane * e.stride, REAL_TYPE);
        }
        scatter_entries(u, e, widen(values, REAL_TYPE));
    }
}

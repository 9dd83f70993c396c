/* Emit: one write of a unit's softmax, log-softmax or gradient, from each row's whole record. */

/* The coarse exponential serves only where nothing is subtracted from it. */
#define EMIT_DEGREE                                                                                \
    (TYPE == TYPE_BF16 && !HAS(FEATURE_DENSE | FEATURE_OTHER | FEATURE_ENTROPY) ? DEGREE_COARSE    \
                                                                                : SCAN_DEGREE)

#define KEPT 0 /* in place of a degree: the power comes from the scan */

/* sum + factor * power, where power is 2^t. A factor that is the same all along a row goes into the
 * polynomial's coefficients, which saves a product. */
INLINE vec add_term(vec sum, vec factor, vec power, exponent t, int degree) {
    bool folds =
        degree != KEPT && !ACROSS &&
        !HAS(FEATURE_FROM_SOFTMAX | FEATURE_ENTROPY | FEATURE_REVERSE_KL | FEATURE_PRODUCT);
    /* Kept powers are all lifted, whether or not the factors are. */
    if (degree == KEPT && LIFT)
        return factor * power * (t.lift == 0 ? (vec)UNLIFT : (vec)1) + sum;
    return folds ? add_power(sum, factor, t, degree) : factor * power + sum;
}

/* `label` is subtracted from the gradient: it is 0 but at a label's class. */
INLINE vec emit_vector(const factors *k, const unit *u, elements e, vec label, int degree) {
    real gain = HAS(FEATURE_FROM_OUTPUT) ? 1 : u->numbers[NUMBER_GAIN];
    vec d = HAS(FEATURE_FROM_OUTPUT) ? e.value : e.value - k->max;
    if (HAS(FEATURE_EMIT_LOG_SOFTMAX))
        return d * gain - k->log_sum;
    exponent t = {d, gain * LOG2_E, k->lift};
    vec other = e.other, factor = k->base, out = NOTHING;
    vec power = HAS(FEATURE_FROM_SOFTMAX) ? e.value
                : degree == KEPT          ? e.power
                                          : power_of(t, degree);
    if (HAS(FEATURE_EMIT_SOFTMAX))
        return add_term(out, factor, power, t, degree);
    if (HAS(FEATURE_TEACHER))
        other = (other - k->teacher_max) * u->numbers[NUMBER_TEACHER_GAIN];
    if (HAS(FEATURE_DENSE))
        out = -k->per_target * dense_unit(u) * dense_target(u, e);
    if (HAS(FEATURE_FORWARD_KL))
        out = -k->per_target * power_of((exponent){other, LOG2_E, LIFT}, SCAN_DEGREE) * UNLIFT;
    if (HAS(FEATURE_ENTROPY | FEATURE_REVERSE_KL))
        factor += k->per_d * unmasked(u, d);
    if (HAS(FEATURE_REVERSE_KL | FEATURE_PRODUCT))
        factor += k->per_other * (power == 0 ? 0 : other);
    out = add_term(out, factor, power, t, degree);
    out -= label;
    if (HAS(FEATURE_SOFTCAP))
        out *= e.slope;
    return ACROSS && HAS(FEATURE_TERMS) ? ((vec)k->active != 0 ? out : 0) : out;
}

/* A panel's vectors already keep enough loads in flight. */
#define EMIT_BATCH (PANEL > 1 ? 1 : UNROLL)

/* Classes. Far enough for memory's latency; across rows, each class brings a panel. */
#define EMIT_AHEAD (ACROSS ? 4 : 2048)

/* What is written: zeros, or outputs whose powers are loaded or computed. */
typedef enum { ZEROS, FROM_POWERS, FROM_LOGITS } source;

INLINE stored output_of(const factors *k, const unit *u, elements e, source from) {
    vec out = from == ZEROS ? 0 : emit_vector(k, u, e, 0, from == FROM_POWERS ? KEPT : EMIT_DEGREE);
    /* A NaN comes from the factors, which are tame, or from an input. */
    stored s = narrow(HAS(FEATURE_OTHER) && OTHER_TYPE != TYPE_BF16 ? tame(out) : out, TYPE);
    if (IS_ONE_POWER && from == FROM_LOGITS) {
        /* The base's sign, or all of it if it is not finite. */
        float base = ((vec)k->base).s0;
        ushort own = as_uint(base) >> 16 & (isfinite(base) ? 0x8000 : 0xffff);
        s.bits16 =
            power_in_bf16((e.logit - k->max) * (u->numbers[NUMBER_GAIN] * LOG2_E) + k->log_base) |
            own;
    }
    return s;
}

/* Packed vectors, all loaded before any is stored, since the output may be an input. */
INLINE void emit_batch(const factors *k, const unit *u, int vector, long class, source from,
                       bool stream) {
    elements batch[EMIT_BATCH];
    UNROLLED for (int i = 0; i < EMIT_BATCH; i++) {
        if (from != ZEROS)
            batch[i] = load_for_emit(u, spot_at(u, vector, class + i * STEP, 0, true),
                                     from == FROM_POWERS);
    }
    UNROLLED for (int i = 0; i < EMIT_BATCH; i++) {
        spot s = spot_at(u, vector, class + i * STEP, 0, true);
        store_packed(address_of(u, VIEW_OUTPUT, s), TYPE, output_of(k, u, batch[i], from), stream);
        if (from != ZEROS)
            prefetch_inputs(u, s, i, 0, EMIT_AHEAD);
    }
}

/* The member's vectors from `class` on, which need not be whole, contiguous or aligned. */
OUTLINED void emit_ragged(const factors *restrict k, const unit *restrict u, int vector, long class,
                          long end, source from) {
    ROLLED for (; class < end; class += STEP) {
        spot s = spot_at(u, vector, class, end, false);
        stored out = narrow(0, TYPE);
        if (CAN_KEEP_POWERS && from == FROM_POWERS)
            out = output_of(k, u, load_for_emit(u, s, true), FROM_POWERS);
        else if (from != ZEROS)
            out = output_of(k, u, load_for_emit(u, s, false), FROM_LOGITS);
        store_lanes(address_of(u, VIEW_OUTPUT, s), TYPE, lane_stride(u, VIEW_OUTPUT), s.lanes, out);
    }
}

INLINE void emit_batches(const factors *k, const unit *u, long class, long batches, source from,
                         bool stream) {
    ROLLED for (; batches > 0; batches--, class += EMIT_BATCH * STEP) {
        ROLLED for (int v = 0; v < whole_vectors_of(u); v++) {
            emit_batch(&k[PANEL == 1 ? 0 : v], u, v, class, from, stream);
        }
    }
}

/* Only the loop that the arithmetic bounds is worth a copy without the branch at each store. */
OUTLINED void emit_packed(const factors *restrict k, const unit *restrict u, long class,
                          long batches, source from, bool stream) {
    if (from == ZEROS)
        emit_batches(k, u, class, batches, ZEROS, stream);
    else if (CAN_KEEP_POWERS && from == FROM_POWERS)
        emit_batches(k, u, class, batches, FROM_POWERS, stream);
    else if (CAN_STREAM && stream)
        emit_batches(k, u, class, batches, FROM_LOGITS, true);
    else
        emit_batches(k, u, class, batches, FROM_LOGITS, false);
}

/* The classes [begin, end), or zeros there. */
INLINE void emit_classes(const factors *k, const unit *u, long begin, long end, bool zeros) {
    source from = zeros ? ZEROS : keeps_powers(u) ? FROM_POWERS : FROM_LOGITS;
    /* Which NaN an operation passes on differs between the loops, so in the cpu shape the address
     * must not choose among them. */
    bool any_loop = GPU_SHAPE || ACROSS || zeros || !any(isnan((vec)k->base));
    bool stream = CAN_STREAM && any_loop && u->job->stream >= (zeros ? STREAM_ZEROS : STREAM_ALL);
    /* A CPU gains from aligned stores too, but not on a short row. */
    bool aligns = !ACROSS && any_loop && (GPU_SHAPE || stream || end - begin >= 128 * LANES);
    long head = aligns ? min(end - begin, (long)misalignment(u, VIEW_OUTPUT, begin)) : 0;
    if (head && u->member == 0)
        emit_ragged(k, u, 0, begin, begin + head, from);
    begin += head;
    bool packed = is_packed(u, VIEW_OUTPUT, begin) && (zeros || inputs_packed(u, begin));
    long class = begin + u->member * SPAN;
    long batches = packed ? max(0L, end - class + STEP - SPAN) / (EMIT_BATCH * STEP) : 0;
    emit_packed(k, u, class, batches, from, stream && misalignment(u, VIEW_OUTPUT, begin) == 0);
    long rest = class + batches * EMIT_BATCH * STEP;
    for (int v = 0; v < vectors_of(u); v++) {
        long first = v < whole_vectors_of(u) ? rest : class;
        if (first < end)
            emit_ragged(&k[PANEL == 1 ? 0 : v], u, v, first, end, from);
    }
}

/* The gradient at the labels is computed before the logits are overwritten, and stored after. */
INLINE void compute_labels(const factors *k, const unit *u, int vector) {
    for (long entry = u->member * SPAN; entry < u->job->entries; entry += STEP) {
        entries e = entries_at(u, vector, entry);
        elements found;
        vec owned;
        if (!gather_entries(u, e, keeps_powers(u), &found, &owned))
            continue;
        vec label = load_entries(u, e, ENTRY_COEFFICIENT) * u->numbers[NUMBER_CHAIN];
        hold_outputs(u, e,
                     keeps_powers(u) ? emit_vector(k, u, found, label, KEPT)
                                     : emit_vector(k, u, found, label, DEGREE_FULL));
    }
}

INLINE void store_labels(const unit *u, int vector) {
    for (long entry = u->member * SPAN; entry < u->job->entries; entry += STEP)
        scatter_outputs(u, entries_at(u, vector, entry));
}

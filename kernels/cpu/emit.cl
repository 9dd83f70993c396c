/* Emit: one write of a unit's softmax, log-softmax or gradient, from each row's whole record. */

/* All that emit knows of a vector of rows. */
typedef struct {
    coefficients coefficients;
    number active;
} emitter;

/* A pair's even vector waits for the odd one. */
INLINE void store_output(const unit *u, site s, number value, number *even, bool streams) {
    global uchar *to = address_of(u, VIEW_OUTPUT, s);
    if (s.is_odd)
        store_pair(to - LANES * bytes_of(TYPE), *even, value, streams);
    else if (s.is_paired)
        *even = value;
    else if (s.is_packed)
        store_packed(to, TYPE, narrow(value, TYPE), streams);
    else
        store_lanes(to, TYPE, stride_at(u, VIEW_OUTPUT, s), s.lanes, narrow(value, TYPE));
}

/* What is written, and how. Each has loops of its own, without a branch at every vector. */
typedef enum { CACHED, STREAMED, STRIDED, FROM_POWERS, ZEROS, STREAMED_ZEROS } manner;

/* What turns the kept powers of the block that starts at `index` into the row's. */
INLINE number block_factor(const unit *u, const record *r, long index) {
    element block_max = {*block_max_at(u, index / BLOCK), 1, 0, 1};
    return standing_of(&u->formula, r, block_max, 0, PRECISION_FULL).power;
}

INLINE void emit_run(const unit *u, const record *r, const emitter *k, run classes, manner how) {
    const formula *f = &u->formula;
    number even;
    if (how >= ZEROS) {
        AT_EACH_SITE(u, classes, s, store_output(u, s, 0, &even, how == STREAMED_ZEROS));
        return;
    }
    lookahead ahead = lookahead_of(u, false);
    number factor = how == FROM_POWERS ? block_factor(u, r, classes.begin) : 1;
    WITH_EACH_ELEMENT(
        u, classes, s, e, element_at(u, s, load_view(u, VIEW_LOGITS, s, NO_LOGIT)), there,
        standing_of(f, r, e, k->coefficients.headroom, EMIT_PRECISION), {
            if (how == FROM_POWERS)
                there.power = *(global const loose_number *)(u->powers + s.index) * factor;
            number out = output_given(f, r, &k->coefficients, e, there, false, 0);
            store_output(u, s, ACROSS ? (k->active != 0 ? out : 0) : out, &even, how == STREAMED);
            prefetch_inputs(u, s, ahead);
        });
}

INLINE void emit_panel(const unit *u, const record *records, const emitter *rows, long begin,
                       long end, manner how) {
    bool is_contiguous = how < ZEROS ? how != STRIDED : lane_stride(u, VIEW_OUTPUT) == 1;
    long turn = how == FROM_POWERS ? BLOCK : vectors_of(u) > 1 ? EMIT_TURN : end - begin;
    for (; begin < end; begin += turn) {
        ROLLED for (int v = 0; v < vectors_of(u); v++) {
            run classes = run_of(u, v, begin, min(end, begin + turn), is_contiguous);
            emit_run(u, &records[v], &rows[v], classes, how);
        }
    }
}

#define EMITTER(name, how)                                                                         \
    NOT_INLINE void name(const unit *restrict u, const record *restrict records,                   \
                         const emitter *restrict rows, long begin, long end) {                     \
        emit_panel(u, records, rows, begin, end, how);                                             \
    }

EMITTER(emit_cached, CACHED)
EMITTER(emit_streamed, STREAMED)
EMITTER(emit_strided, STRIDED)
EMITTER(emit_from_powers, FROM_POWERS)
EMITTER(emit_zeros, ZEROS)
EMITTER(emit_streamed_zeros, STREAMED_ZEROS)

/* Classes from `index` up to the output's next boundary of a vector, or of a pair. Across rows it
 * is 0 only if every vector is on one. */
INLINE int misalignment(const unit *u, long index) {
    size_t first = (size_t)u->at[VIEW_OUTPUT] / bytes_of(TYPE);
    return (ACROSS ? first | u->class_stride[VIEW_OUTPUT] : -(first + index)) &
           ((LANES << IN_PAIRS) - 1);
}

/* The classes [begin, end), or zeros there. */
INLINE void emit_classes(const unit *u, const record *records, const emitter *rows, long begin,
                         long end, bool zeros) {
    if (!zeros && (lane_stride(u, VIEW_OUTPUT) != 1 || !inputs_are_contiguous(u))) {
        emit_strided(u, records, rows, begin, end);
        return;
    }
    /* Kept powers have no headroom. */
    if (!zeros && keeps_powers(u) && rows->coefficients.headroom.s0 == 0) {
        emit_from_powers(u, records, rows, begin, end);
        return;
    }
    /* Which NaN an operation passes on differs between the loops, so the address must not choose
     * among them. */
    number base = rows->coefficients.base;
    bool is_free = ACROSS || zeros || base.s0 == base.s0;
    /* Aligned and streamed stores are quicker, but do not repay the ragged ends of a short row. */
    bool aligns = !ACROSS && is_free && end - begin >= BLOCK;
    long middle = begin + (aligns ? misalignment(u, begin) : 0);
    bool streams = CAN_STREAM && (ACROSS ? !fits_a_strip(u, VIEW_OUTPUT) : aligns) &&
                   u->job->stream >= (zeros ? STREAM_ZEROS : STREAM_ALL) &&
                   misalignment(u, middle) == 0;
    if (zeros) {
        emit_zeros(u, records, rows, begin, streams ? middle : end);
        if (streams)
            emit_streamed_zeros(u, records, rows, middle, end);
        return;
    }
    if (begin < middle)
        emit_cached(u, records, rows, begin, middle);
    if (streams)
        emit_streamed(u, records, rows, middle, end);
    else
        emit_cached(u, records, rows, middle, end);
}

/* The outputs at the labels are made before the logits are overwritten, and stored after. */
INLINE void emit_unit(record *records, const unit *u) {
    const formula *f = &u->formula;
    emitter rows[PANEL];
    labels found;
    for (int v = 0; v < vectors_of(u); v++) {
        rows[v].active = active_in(u, v);
        rows[v].coefficients =
            row_coefficients(f, u->job, u->workspace, &records[v], row_of(u, v), rows_of(u, v));
        if (!EMITS_LABELS)
            continue;
        EACH_ENTRIES(u, v, e) {
            if (!find_labels(u, e, &found))
                continue;
            number out = output_of(f, &records[v], &rows[v].coefficients, found.element, true,
                                   found.mass, PRECISION_FULL);
            hold_outputs(u, e, rows[v].active != 0 ? out * found.slope : 0);
        }
    }
    long end = classes_end(u);
    if (u->begin < end)
        emit_classes(u, records, rows, u->begin, end, false);
    if (end < u->end)
        emit_classes(u, records, rows, end, u->end, true);
    for (int v = 0; EMITS_LABELS && v < vectors_of(u); v++) {
        EACH_ENTRIES(u, v, e) {
            release_outputs(u, e);
        }
    }
}

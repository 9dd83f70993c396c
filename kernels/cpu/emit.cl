/* Emit: one write of a unit's softmax, log-softmax or gradient, from each row's whole record. */

/* Classes. Far enough for memory's latency; across rows, each class brings a panel. */
#define EMIT_AHEAD (ACROSS ? 4 : 2048)

/* Across rows, a vector takes this many classes before the panel's next vector has its turn. */
#define EMIT_TURN (ACROSS ? 4 : LONG_MAX / 2)

/* All that emit knows of a vector of rows. */
typedef struct {
    coefficients coefficients;
    number active;
} emitter;

INLINE void store_output(const unit *u, site s, number value, bool streams) {
    global uchar *to = address_of(u, VIEW_OUTPUT, s);
    if (s.is_packed)
        store_packed(to, TYPE, narrow(value, TYPE), streams);
    else
        store_lanes(to, TYPE, lane_stride(u, VIEW_OUTPUT), s.lanes, narrow(value, TYPE));
}

INLINE void emit_run(const unit *u, const record *r, const emitter *k, run classes, bool streams) {
    const formula *f = &u->formula;
    AT_EACH_SITE(u, classes, s, {
        element e = element_at(u, s, load_view(u, VIEW_LOGITS, s, NO_LOGIT));
        number out = output_of(f, r, &k->coefficients, e, false, 0, EMIT_PRECISION);
        store_output(u, s, ACROSS ? (k->active != 0 ? out : 0) : out, streams);
        prefetch_inputs(u, s, EMIT_AHEAD);
    });
}

/* Each kind of store has a loop of its own, without a branch at every vector. */
NOT_INLINE void emit_cached(const unit *restrict u, const record *restrict r,
                            const emitter *restrict k, run classes) {
    emit_run(u, r, k, classes, false);
}

NOT_INLINE void emit_streamed(const unit *restrict u, const record *restrict r,
                              const emitter *restrict k, run classes) {
    classes.end = classes.packed_end;
    emit_run(u, r, k, classes, true);
}

NOT_INLINE void emit_zeros(const unit *restrict u, run classes, bool streams) {
    AT_EACH_SITE(u, classes, s, store_output(u, s, 0, streams));
}

/* Classes from `index` up to the output's next vector boundary. Across rows it is 0 only if every
 * vector is on one. */
INLINE int misalignment(const unit *u, long index) {
    size_t first = (size_t)u->at[VIEW_OUTPUT] / bytes_of(TYPE);
    return (ACROSS ? first | u->class_stride[VIEW_OUTPUT] : -(first + index)) & (LANES - 1);
}

INLINE void emit_vector(const unit *u, const record *r, const emitter *k, run classes, bool zeros,
                        bool streams) {
    if (zeros) {
        emit_zeros(u, classes, streams);
        return;
    }
    if (CAN_STREAM && streams) {
        emit_streamed(u, r, k, classes);
        classes.begin = classes.packed_end;
    }
    emit_cached(u, r, k, classes);
}

/* The classes [begin, end), or zeros there. */
NOT_INLINE void emit_classes(const unit *restrict u, const record *restrict records,
                             const emitter *restrict rows, long begin, long end, bool zeros) {
    /* Which NaN an operation passes on differs between the loops, so the address must not choose
     * among them. */
    number base = rows->coefficients.base;
    bool is_free = ACROSS || zeros || base.s0 == base.s0;
    bool is_contiguous = lane_stride(u, VIEW_OUTPUT) == 1 && (zeros || inputs_are_contiguous(u));
    bool streams = is_free && u->job->stream >= (zeros ? STREAM_ZEROS : STREAM_ALL);
    /* Aligned stores are quicker, but do not repay a ragged start on a short row. */
    bool aligns = !ACROSS && is_free && (streams || end - begin >= 128 * LANES);
    long head = aligns ? min(end - begin, (long)misalignment(u, begin)) : 0;
    if (head)
        emit_vector(u, records, rows, run_of(u, 0, begin, begin + head, false), zeros, false);
    begin += head;
    streams = streams && misalignment(u, begin) == 0;
    for (; begin < end; begin += EMIT_TURN)
        for (int v = 0; v < vectors_of(u); v++)
            emit_vector(u, &records[v], &rows[v],
                        run_of(u, v, begin, min(end, begin + EMIT_TURN), is_contiguous), zeros,
                        streams);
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

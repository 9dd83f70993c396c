/* Emit: one write of a unit's softmax, log-softmax or gradient, from the whole row's record. */

/* What a row's outputs follow from. */
typedef struct {
    record r;
    coefficients k;
} whole_row;

INLINE void store_span_pack(const unit *u, span s, int form, int index, const pack *p) {
    store_pack(span_track(u->views[VIEW_OUTPUT], TYPE, s, form), form, span_index(s, form, index),
               p);
}

/* All of a batch is loaded before any is stored, since the output may be an input. */
INLINE void emit_batch(const formula *f, const whole_row *w, const unit *u, span s, int form,
                       int first) {
    batch b;
    load_batch(&b, u, s, form, first);
    EACH(i, batch_packs(form)) {
        /* A shifted batch is short, and storing its first pack again costs less than a branch. */
        if (form != FORM_SHIFTED && !in_batch(u, s, form, first, i))
            continue;
        element elements[LANES];
        real outputs[LANES];
        unpack(elements, f, u, s, form, &b, i);
        EACH(lane, lanes_of(form)) {
            outputs[lane] = output_of(f, &w->r, &w->k, elements[lane], false, 0, EMIT_PRECISION);
        }
        pack p = pack_of(outputs, lanes_of(form));
        store_span_pack(u, s, form, b.index[i], &p);
    }
}

/* From the last batch to the first, since what a scan read last is the likeliest to be in cache. */
INLINE void emit_packs(const formula *f, const whole_row *w, const unit *u, span s, int form) {
    const int step = batch_packs(form) * u->team, after = packs_of(s, form) - 1 - u->member;
    ROLLED for (int first = after < 0 ? -1 : u->member + after / step * step; first >= 0;
                first -= step) {
        emit_batch(f, w, u, s, form, first);
    }
}

STAGE void emit_classes(const formula *f, const whole_row *w, const unit *u) {
    if (!u->is_active)
        return;
    span s = span_of(u, 0, u->begin_padding, VIEW_OUTPUT, true);
    emit_packs(f, w, u, s, FORM_SINGLE);
    if (HAS_BODIES) {
        if (HAS_OTHER)
            emit_packs(f, w, u, s, FORM_EITHER);
        else if (shift_of(span_track(u->views[VIEW_LOGITS], TYPE, s, FORM_SHIFTED)))
            emit_packs(f, w, u, s, FORM_SHIFTED);
        else
            emit_packs(f, w, u, s, FORM_ALIGNED);
    }
}

/* The padding, or all of a row that is not active. */
STAGE void emit_zeros(const unit *u) {
    const pack zeros = {{0}};
    span s = span_of(u, u->is_active ? u->begin_padding : 0, u->length, VIEW_OUTPUT, false);
    ROLLED for (int index = u->member; index < packs_of(s, FORM_ALIGNED); index += u->team) {
        store_span_pack(u, s, FORM_ALIGNED, index, &zeros);
    }
    ROLLED for (int index = u->member; index < packs_of(s, FORM_SINGLE); index += u->team) {
        store_span_pack(u, s, FORM_SINGLE, index, &zeros);
    }
}

INLINE GLOBAL real *held_output(const job *j, const unit *u, long entry) {
    return AT(real, u->workspace, j->tables.held) + entry_slot(j, u, entry);
}

STAGE void hold_labels(const formula *f, const whole_row *w, const job *j, const unit *u) {
    EACH_ENTRY(j, u, entry) {
        int at = entry_class(j, u, entry);
        if (at < 0)
            continue;
        label found = load_label(f, u, at);
        *held_output(j, u, entry) =
            found.slope *
            output_of(f, &w->r, &w->k, found.e, true, entry_mass(j, u, entry), PRECISION_FULL);
    }
}

STAGE void store_labels(const job *j, const unit *u) {
    EACH_ENTRY(j, u, entry) {
        int at = entry_class(j, u, entry);
        if (at >= 0)
            store_element(u->views[VIEW_OUTPUT], at, *held_output(j, u, entry));
    }
}

STAGE void complete_row(const formula *f, whole_row *w, const job *j, const unit *u) {
    if (u->is_active)
        w->k = row_coefficients(f, j, u->workspace, &w->r, u->row, 1);
}

/* The labels' outputs are made before the inputs may be overwritten, and stored afterwards. The
 * whole group must call this. */
INLINE void emit_unit(const formula *f, const record *r, const job *j, const unit *u) {
    emit_zeros(u);
    whole_row w;
    w.r = *r;
    complete_row(f, &w, j, u);
    if (EMITS_LABELS) {
        hold_labels(f, &w, j, u);
        group_barrier();
    }
    emit_classes(f, &w, u);
    if (EMITS_LABELS) {
        group_barrier();
        store_labels(j, u);
    }
}

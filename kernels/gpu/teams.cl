/* How a job is shared out. A *unit* is one part of one row, and a *team* of job.team members walks
 * it. A group holds the teams of neighbouring rows.
 *
 * Neighbouring members read neighbouring memory. So they are of one team where classes are
 * contiguous, and of different teams where rows are: ACROSS. */

typedef struct {
    int team, member; /* how many it has, and which of them this is */
    int row, part;
    int begin_padding, length; /* counted from `begin`; a row past the job's end has no length */
    long begin;
    bool is_active;
    track views[VIEWS], weights; /* from `begin` on */
    GLOBAL uchar *workspace;
} unit;

INLINE int type_of(int view) {
    return view == VIEW_OTHER ? OTHER_TYPE : TYPE;
}

INLINE long clamped(long value, long least, long most) {
    return value < least ? least : value > most ? most : value;
}

/* One of a row's views, from class `begin` on. */
INLINE track find_track(const job *j, int view, GLOBAL uchar *buffer, long row, long begin) {
    const job_view *v = &j->views[view];
    long rest = j->first_row + row, elements = begin * v->class_stride;
    ROLLED for (int axis = 0; axis < j->row_axes; axis++) {
        long outer = axis + 1 < j->row_axes ? rest / j->row_shape[axis] : 0;
        elements += (rest - outer * j->row_shape[axis]) * v->row_strides[axis];
        rest = outer;
    }
    track t = {AT(uchar, buffer, v->offset + elements * bytes_of(type_of(view))), v->class_stride};
    return t;
}

/* A *round* is what a group does at a time: a unit for each of its teams. A job has fewer than
 * 2^31 units. */
INLINE uint count_rounds(const job *j) {
    uint teams = j->team > 0 ? GROUP / (uint)j->team : 1;
    return ((uint)j->rows + teams - 1) / teams * (uint)j->parts;
}

/* It has no views yet. */
STAGE unit unit_of(const job *j, GLOBAL uchar *workspace, uint round, uint group_member) {
    const uint team = (uint)j->team, teams = GROUP / team, parts = (uint)j->parts;
    unit u;
    u.team = team;
    u.member = ACROSS ? group_member / teams : group_member & (team - 1);
    u.row = round / parts * teams + (ACROSS ? group_member & (teams - 1) : group_member / team);
    u.part = round % parts;
    u.begin = u.part * j->part_length;
    u.length = u.row < j->rows ? (int)clamped(j->width - u.begin, 0, j->part_length) : 0;
    u.begin_padding = (int)clamped(j->count - u.begin, 0, u.length);
    u.is_active = u.row < j->rows && active_rows(j, workspace, u.row, 1) != 0;
    u.workspace = workspace;
    u.weights.first = AT(uchar, workspace, j->tables.class_weights + u.begin * sizeof(real));
    u.weights.stride = 1;
    return u;
}

STAGE void open_view(unit *u, const job *j, int view, GLOBAL uchar *buffer) {
    u->views[view] = find_track(j, view, buffer, u->row, u->begin);
}

/* ---- Entries ---- */

INLINE long entry_slot(const job *j, const unit *u, long entry) {
    return u->row * j->tables.entries + entry;
}

/* An entry's class, counted from the unit's first, or -1 if the unit does not hold it. */
INLINE int entry_class(const job *j, const unit *u, long entry) {
    long at = AT(long, u->workspace, j->tables.classes)[entry_slot(j, u, entry)] - u->begin;
    return at >= 0 && at < u->begin_padding ? (int)at : -1;
}

INLINE real entry_mass(const job *j, const unit *u, long entry) {
    if (FEATURES & FEATURE_ONE_LABEL)
        return 1;
    return AT(real, u->workspace, j->tables.masses)[entry_slot(j, u, entry)];
}

#define EACH_ENTRY(j, u, entry)                                                                    \
    ROLLED for (long entry = (u)->member; (u)->is_active && entry < (j)->tables.entries;           \
                entry += (u)->team)

/* A label's class as the terms see it, its logit after the margin, and the margin's slope. */
typedef struct {
    element e;
    real logit, slope;
} label;

INLINE label load_label(const formula *f, const unit *u, int at) {
    label found;
    found.logit = label_logit(f, load_element(u->views[VIEW_LOGITS], TYPE, at), &found.slope);
    real other = HAS_OTHER ? load_element(u->views[VIEW_OTHER], OTHER_TYPE, at) : 0;
    real weight = HAS(FEATURE_CLASS_WEIGHTS) ? load_element(u->weights, REAL_TYPE, at) : 1;
    found.e = element_of(f, found.logit, other, weight);
    return found;
}

/* ---- Spans and batches ---- */

/* Packs of two inputs in f64 would not fit the registers. Their 8 bytes are coalesced anyway. */
#define HAS_BODIES (!ACROSS && !(TYPE == TYPE_F64 && HAS_OTHER))

/* Some of a unit's classes: a *body* of whole packs, and the ragged ends on both sides of it. */
typedef struct {
    int begin, head, packs, tail;
} span;

/* Packs start on the vectors of view `lead`. Where an input lies differently, the ends are a pack
 * longer, so that its loads stay within the span. */
INLINE span span_of(const unit *u, int begin, int end, int lead, bool reads) {
    span s = {begin, end - begin, 0, 0};
    int head = classes_to_boundary(track_from(u->views[lead], TYPE, begin)), spare = 0;
    /* Where a pack is two of the lead's vectors, the second may suit the other view better. */
    if (LANES > LANES_OF(TYPE) && reads &&
        shift_of(track_from(u->views[VIEW_OTHER], OTHER_TYPE, begin + head)) == VECTOR_BYTES / 2)
        head += LANES_OF(TYPE);
    bool is_contiguous = HAS_BODIES && u->views[lead].stride == 1;
    UNROLLED for (int view = 0; reads && view <= HAS_OTHER; view++) {
        is_contiguous &= u->views[view].stride == 1;
        if (shift_of(track_from(u->views[view], type_of(view), begin + head)))
            spare = LANES;
    }
    int packs = (end - begin - head - 2 * spare) / LANES;
    if (is_contiguous && packs > 0) {
        s.head = head + spare;
        s.packs = packs;
        s.tail = end - begin - s.head - packs * LANES;
    }
    return s;
}

/* FORM_SINGLE walks a span's ends, and the other forms walk its body. */
INLINE int packs_of(span s, int form) {
    return form == FORM_SINGLE ? s.head + s.tail : s.packs;
}

/* A pack's first class. */
INLINE int class_of(span s, int form, int index) {
    if (form == FORM_SINGLE)
        return s.begin + index + (index < s.head ? 0 : s.packs * LANES);
    return s.begin + s.head + index * LANES;
}

/* The track, and the index in it, through which a span's pack is reached. */
INLINE track span_track(track t, int type, span s, int form) {
    if (form != FORM_SINGLE)
        t.first += (long)(s.begin + s.head) * bytes_of(type);
    return t;
}

INLINE int span_index(span s, int form, int index) {
    return form == FORM_SINGLE ? class_of(s, form, index) : index;
}

INLINE pack load_span_pack(track t, int type, span s, int form, int index) {
    return load_pack(span_track(t, type, s, form), type, form, span_index(s, form, index));
}

/* A *batch* is the packs whose loads a member has in flight together, a team apart. */
enum { MOST_BATCH = ACROSS ? 2 * UNROLL : UNROLL };

/* As many as fill the registers of UNROLL vectors. In f64 the arithmetic sets the pace, and
 * needs the registers itself. */
INLINE int batch_packs(int form) {
    const int vectors =
        vectors_of(TYPE) + (HAS_OTHER ? vectors_of(OTHER_TYPE) : form == FORM_SHIFTED);
    if (TYPE == TYPE_F64)
        return 1;
    if (form == FORM_SINGLE)
        return ACROSS ? MOST_BATCH / (1 + HAS_OTHER) : (UNROLL + 1) / 2;
    return (UNROLL + vectors - 1) / vectors;
}

typedef struct {
    int index[MOST_BATCH]; /* past the span's end, the first pack stands in */
    pack logits[MOST_BATCH], other[MOST_BATCH];
} batch;

INLINE bool in_batch(const unit *u, span s, int form, int first, int i) {
    return i == 0 || first + i * u->team < packs_of(s, form);
}

/* `form` is the logits'. In a body, the other inputs may lie either way. */
INLINE int form_beside(int form) {
    return form == FORM_SINGLE ? FORM_SINGLE : FORM_EITHER;
}

INLINE void load_batch(batch *b, const unit *u, span s, int form, int first) {
    EACH(i, batch_packs(form)) {
        int index = b->index[i] = in_batch(u, s, form, first, i) ? first + i * u->team : first;
        b->logits[i] = load_span_pack(u->views[VIEW_LOGITS], TYPE, s, form, index);
        if (HAS_OTHER)
            b->other[i] =
                load_span_pack(u->views[VIEW_OTHER], OTHER_TYPE, s, form_beside(form), index);
    }
}

/* The elements of a batch's pack `i`. All rows share the class weights, so these come from cache.
 */
INLINE void unpack(element *elements, const formula *f, const unit *u, span s, int form,
                   const batch *b, int i) {
    pack weights;
    if (HAS(FEATURE_CLASS_WEIGHTS))
        weights = load_span_pack(u->weights, REAL_TYPE, s, form_beside(form), b->index[i]);
    EACH(lane, lanes_of(form)) {
        real other = HAS_OTHER ? lane_value(&b->other[i], OTHER_TYPE, lane) : 0;
        real weight = HAS(FEATURE_CLASS_WEIGHTS) ? lane_value(&weights, REAL_TYPE, lane) : 1;
        elements[lane] = element_of(f, lane_value(&b->logits[i], TYPE, lane), other, weight);
    }
}

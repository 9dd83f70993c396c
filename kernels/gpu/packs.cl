/* How one member moves a row's elements between memory and its registers.
 *
 * A *pack* is LANES neighbouring classes, which fill a whole number of 16-byte vectors in every
 * view. Built with TYPE, OTHER_TYPE, FEATURES and ACROSS. */

/* A processor that only emulates a group gains nothing from straight code, and builds it slowly. */
#if defined(__x86_64__) || defined(__aarch64__) || defined(SIMULATED)
#define STAGE NOT_INLINE
#define STRAIGHT ROLLED
#else
#define STAGE INLINE
#define STRAIGHT UNROLLED
#endif

/* NOLINTNEXTLINE(bugprone-macro-parentheses): the argument names a variable. */
#define EACH(i, count) STRAIGHT for (int i = 0; i < (count); i++)

#define HAS_OTHER ((FEATURES & FEATURE_OTHER) != 0)
#define LANES_OF(type) ((type) == TYPE_F64 ? 2 : (type) == TYPE_F32 ? 4 : 8)

enum {
    VECTOR_BYTES = 16,
    VECTOR_WORDS = 4,
    LANES =
        HAS_OTHER && LANES_OF(OTHER_TYPE) > LANES_OF(TYPE) ? LANES_OF(OTHER_TYPE) : LANES_OF(TYPE)
};

/* How a view's packs lie in memory. */
enum {
    FORM_SINGLE,  /* a pack is one element, at any stride */
    FORM_ALIGNED, /* it starts on a vector */
    FORM_SHIFTED, /* it starts inside one, and so takes one vector more to load */
    FORM_EITHER   /* of those two */
};

INLINE int lanes_of(int form) {
    return form == FORM_SINGLE ? 1 : LANES;
}

INLINE int vectors_of(int type) {
    return LANES / LANES_OF(type);
}

/* Only the words that a type and a form use take registers. */
typedef struct {
    uint word[2 * LANES + VECTOR_WORDS];
} pack;

/* One view of a row, from some class on. */
typedef struct {
    GLOBAL uchar *first;
    long stride; /* in elements */
} track;

INLINE track track_from(track t, int type, long classes) {
    t.first += classes * t.stride * bytes_of(type);
    return t;
}

/* In bytes, from the start of the vector that holds the first element. */
INLINE int shift_of(track t) {
    return (int)((size_t)t.first % VECTOR_BYTES);
}

INLINE void set_vector(pack *p, int vector, uint4 words) {
    uint *word = p->word + vector * VECTOR_WORDS;
    word[0] = words.x, word[1] = words.y, word[2] = words.z, word[3] = words.w;
}

INLINE uint4 get_vector(const pack *p, int vector) {
    const uint *word = p->word + vector * VECTOR_WORDS;
    uint4 words;
    words.x = word[0], words.y = word[1], words.z = word[2], words.w = word[3];
    return words;
}

/* Moves the bytes down by `shift`, in steps of 8, 4 and 2, since registers cannot be indexed. */
INLINE void shift_down(pack *p, int type, int shift) {
    const int words = vectors_of(type) * VECTOR_WORDS;
    uint *word = p->word;
    EACH(i, words + 2) {
        word[i] = shift & 8 ? word[i + 2] : word[i];
    }
    EACH(i, bytes_of(type) < 8 ? words + 1 : 0) {
        word[i] = shift & 4 ? word[i + 1] : word[i];
    }
    EACH(i, bytes_of(type) < 4 ? words : 0) {
        word[i] = (uint)(((ulong)word[i + 1] << 32 | word[i]) >> (shift & 2) * 8);
    }
}

INLINE pack load_pack(track t, int type, int form, int index) {
    pack p;
    if (form == FORM_SINGLE) {
        GLOBAL const uchar *from = track_from(t, type, index).first;
        if (bytes_of(type) == 8) {
            ulong bits = *(GLOBAL const ulong *)from;
            p.word[0] = (uint)bits, p.word[1] = (uint)(bits >> 32);
        } else {
            p.word[0] =
                bytes_of(type) == 4 ? *(GLOBAL const uint *)from : *(GLOBAL const ushort *)from;
        }
        return p;
    }
    const int vectors = vectors_of(type), shift = form == FORM_ALIGNED ? 0 : shift_of(t);
    GLOBAL const uint4 *from = (GLOBAL const uint4 *)(t.first - shift) + (long)index * vectors;
    EACH(v, vectors) {
        set_vector(&p, v, from[v]);
    }
    if (form != FORM_ALIGNED) {
        uint4 more = {0, 0, 0, 0};
        if (form == FORM_SHIFTED || shift)
            more = from[vectors];
        set_vector(&p, vectors, more);
        shift_down(&p, type, shift);
    }
    return p;
}

INLINE void store_pack(track t, int form, int index, const pack *p) {
    if (form != FORM_SINGLE) {
        GLOBAL uint4 *to = (GLOBAL uint4 *)t.first + (long)index * vectors_of(TYPE);
        EACH(v, vectors_of(TYPE)) {
            store_vector_once(to + v, get_vector(p, v));
        }
        return;
    }
    GLOBAL uchar *to = track_from(t, TYPE, index).first;
    if (bytes_of(TYPE) == 8)
        *(GLOBAL ulong *)to = (ulong)p->word[1] << 32 | p->word[0];
    else if (bytes_of(TYPE) == 4)
        *(GLOBAL uint *)to = p->word[0];
    else
        *(GLOBAL ushort *)to = (ushort)p->word[0];
}

INLINE real lane_value(const pack *p, int type, int lane) {
    const uint *word = p->word + lane * bytes_of(type) / 4;
    if (type == TYPE_F64)
        return (real)wide_of_bits((ulong)word[1] << 32 | word[0]);
    if (type == TYPE_F32)
        return as_float(*word);
    if (type == TYPE_BF16)
        return as_float(lane % 2 ? *word & 0xffff0000 : *word << 16);
    return f16_value((ushort)(lane % 2 ? *word >> 16 : *word));
}

/* Rounds `lanes` values to TYPE. */
INLINE pack pack_of(const real *values, int lanes) {
    pack p;
    EACH(lane, lanes) {
        ulong bits = (ulong)bits_of_real(values[lane]);
        if (bytes_of(TYPE) == 8) {
            p.word[2 * lane] = (uint)bits, p.word[2 * lane + 1] = (uint)(bits >> 32);
        } else if (bytes_of(TYPE) == 4) {
            p.word[lane] = (uint)bits;
        } else if (lane % 2 == 0) {
            float low = (float)values[lane], high = lanes > 1 ? (float)values[lane + 1] : 0;
            p.word[lane / 2] = TYPE == TYPE_BF16 ? bf16_pair(low, high) : f16_pair(low, high);
        }
    }
    return p;
}

/* It passes over a NaN, which reaches a row's sum through its own power. */
INLINE real largest_lane(const pack *p, int type, int form, real so_far) {
    if (bytes_of(type) == 2 && form != FORM_SINGLE) {
        pack top = *p;
        EACH(i, VECTOR_WORDS - 1) {
            top.word[0] = type == TYPE_BF16 ? larger_bf16_pair(top.word[0], p->word[i + 1])
                                            : larger_f16_pair(top.word[0], p->word[i + 1]);
        }
        return fmax(so_far, fmax(lane_value(&top, type, 0), lane_value(&top, type, 1)));
    }
    EACH(lane, lanes_of(form)) {
        so_far = fmax(so_far, lane_value(p, type, lane));
    }
    return so_far;
}

INLINE real load_element(track t, int type, long at) {
    pack p = load_pack(track_from(t, type, at), type, FORM_SINGLE, 0);
    return lane_value(&p, type, 0);
}

INLINE void store_element(track t, long at, real value) {
    pack p = pack_of(&value, 1);
    store_pack(track_from(t, TYPE, at), FORM_SINGLE, 0, &p);
}

/* The classes before the first whose address is a multiple of LANES elements. */
INLINE int classes_to_boundary(track t) {
    return (int)((0 - (size_t)t.first / bytes_of(TYPE)) % LANES_OF(TYPE));
}

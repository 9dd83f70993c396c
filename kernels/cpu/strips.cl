/* Across short rows whose classes are contiguous, every vector would have to be gathered. So each
 * vector of rows is transposed into a *strip* in the nearest cache, walked there, and its output
 * transposed back. */

/* It takes a processor on which private memory has an ordinary address. */
#if ACROSS && (defined(__x86_64__) || defined(__aarch64__))
#define HAS_STRIPS 1
#else
#define HAS_STRIPS 0
#endif

/* [class][lane] reals' worth of room, used in the view's own type. */
typedef struct {
    number classes[HAS_STRIPS ? STRIP_CLASSES : 1];
} strip;

INLINE bool fits_a_strip(const unit *u, int view) {
    return HAS_STRIPS && bytes_of(type_of(view)) <= sizeof(real) && u->job->team <= LANES &&
           u->job->width <= STRIP_CLASSES && u->job->views[view].class_stride == 1;
}

/* Elements are moved as their bits, each in a lane as wide as a real. */
INLINE number_bits bits_in(stored s, int type) {
    return bytes_of(type) == 2   ? VECTOR(JOIN(convert_, REAL_BITS))(s.bits16)
           : bytes_of(type) == 4 ? VECTOR(JOIN(convert_, REAL_BITS))(VECTOR(as_int)(s.bits32))
                                 : VECTOR(JOIN(convert_, REAL_BITS))(VECTOR(as_long)(s.bits64));
}

INLINE stored stored_bits(number_bits bits) {
    stored s = {VECTOR(convert_ushort)(bits), VECTOR(convert_uint)(bits),
                VECTOR(convert_ulong)(bits)};
    return s;
}

/* Each round deals the even lanes to the first half of the square, and the odd ones to the rest. */
INLINE void transpose_square(number_bits *square) {
    UNROLLED for (int round = 1; round < LANES; round *= 2) {
        number_bits dealt[LANES];
        UNROLLED for (int i = 0; i < LANES / 2; i++) {
            dealt[i] = (number_bits)(square[2 * i].even, square[2 * i + 1].even);
            dealt[LANES / 2 + i] = (number_bits)(square[2 * i].odd, square[2 * i + 1].odd);
        }
        UNROLLED for (int i = 0; i < LANES; i++) {
            square[i] = dealt[i];
#if HAS_AVX512
            /* Otherwise the compiler merges the rounds into many more shuffles. */
            __asm__("" : "+v"(square[i]));
#endif
        }
    }
}

/* Reads `lines` runs of `length` elements, and writes them as `length` runs of `lines`. Both are at
 * most LANES, and the steps are in bytes. */
INLINE void move_square(global uchar *to, long to_step, global const uchar *from, long from_step,
                        int lines, int length, int type) {
    number_bits square[LANES];
    UNROLLED for (int i = 0; i < LANES; i++) {
        square[i] = bits_in(load_some(from, type, length), type);
        from += i + 1 < lines ? from_step : 0;
    }
    transpose_square(square);
    UNROLLED for (int i = 0; i < LANES; i++) {
        if (i < length)
            store_lanes(to + i * to_step, type, 1, lines, stored_bits(square[i]));
    }
}

NOT_INLINE void move_16_bits(global uchar *to, long to_step, global const uchar *from,
                             long from_step, int lines, int length) {
    move_square(to, to_step, from, from_step, lines, length, TYPE_BF16);
}

NOT_INLINE void move_32_bits(global uchar *to, long to_step, global const uchar *from,
                             long from_step, int lines, int length) {
    move_square(to, to_step, from, from_step, lines, length, TYPE_F32);
}

NOT_INLINE void move_64_bits(global uchar *to, long to_step, global const uchar *from,
                             long from_step, int lines, int length) {
    move_square(to, to_step, from, from_step, lines, length, TYPE_F64);
}

/* Between the unit's rows of a view, which start at `rows`, and a strip. */
INLINE void move_strip(const unit *u, int view, global uchar *rows, global uchar *in_strip) {
    int size = bytes_of(type_of(view));
    long row_step = u->job->views[view].row_strides[0] * size;
    for (long first = 0; first < u->job->width; first += LANES) {
        int classes = min(u->job->width - first, (long)LANES);
        bool is_output = view == VIEW_OUTPUT;
        global uchar *outside = rows + first * size, *inside = in_strip + first * LANES * size;
        global uchar *to = is_output ? outside : inside, *from = is_output ? inside : outside;
        long to_step = is_output ? row_step : LANES * size;
        long from_step = is_output ? LANES * size : row_step;
        int lines = is_output ? classes : u->rows, length = is_output ? u->rows : classes;
        if (size == 2)
            move_16_bits(to, to_step, from, from_step, lines, length);
        else if (size == 4)
            move_32_bits(to, to_step, from, from_step, lines, length);
        else
            move_64_bits(to, to_step, from, from_step, lines, length);
        UNROLLED for (int i = 0; i < LANES; i++) {
            PREFETCH(outside + (2 * LANES + i) * row_step, SECOND_CACHE);
        }
    }
}

/* Points the unit's view at the strip, which an input then fills. */
INLINE void enter_strip(unit *u, int view, strip *room) {
    global uchar *in_strip = (global uchar *)(size_t)room->classes;
    if (!fits_a_strip(u, view))
        return;
    if (view != VIEW_OUTPUT)
        move_strip(u, view, u->at[view], in_strip);
    u->at[view] = in_strip;
    u->class_stride[view] = LANES;
    u->row_stride[view] = 1;
}

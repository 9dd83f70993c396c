/* A word holds two bf16, each of which is an f32 once the other is out of the way. So along a row,
 * bf16 logits are taken in *pairs* of vectors: one of the even classes, and one of the odd. */

#define IN_PAIRS (TYPE == TYPE_BF16 && !ACROSS)

/* `from` is where the pair's first class lies. */
INLINE number load_of_pair(global const uchar *from, int type, bool is_odd) {
#if IN_PAIRS
    if (type == TYPE_BF16) {
        uint16 words = load_whole(from, TYPE_F32).bits32;
        return as_float16(is_odd ? words & 0xffff0000 : words << 16);
    }
#endif
    number low = load_packed(from, type), high = load_packed(from + LANES * bytes_of(type), type);
    return is_odd ? (number)(low.odd, high.odd) : (number)(low.even, high.even);
}

INLINE void store_pair(global uchar *to, number even, number odd, bool streams) {
    stored words;
#if IN_PAIRS && ROUNDS_TO_BF16
    const uint16 in_turn = (uint16)(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15) * 0x10001;
    __asm__("vcvtne2ps2bf16 %1, %2, %0; vpermw %0, %3, %0"
            : "=&v"(words.bits32)
            : "v"(even), "v"(odd), "v"(in_turn + (LANES << 16)));
#elif IN_PAIRS
    words.bits32 = round_in_words(even) >> 16 | (round_in_words(odd) & 0xffff0000);
#endif
    store_packed(to, TYPE_F32, words, streams);
}

/* A register of 16-bit numbers, as integers. */
#if HAS_AVX512
#define SHORTS 32
typedef short shorts __attribute__((ext_vector_type(SHORTS), aligned(2)));
typedef ushort ushorts __attribute__((ext_vector_type(SHORTS), aligned(2)));
#else
#define SHORTS 16
typedef short16 shorts __attribute__((aligned(2)));
typedef ushort16 ushorts __attribute__((aligned(2)));
#endif

/* The largest of `count` 16-bit numbers is in some lane. Their bits order those with no sign as
 * integers do, and those with one in reverse. A NaN may win, or be passed over. */
INLINE number top_of_shorts(global const uchar *from, long count, int type) {
    shorts highest = *(global const shorts *)from;
    ushorts lowest = *(global const ushorts *)from;
    _Pragma("unroll 4") for (long i = 0; i < count / SHORTS; i++) {
        highest = LARGER(((global const shorts *)from)[i], highest);
        ushorts next = ((global const ushorts *)from)[i];
        lowest = next < lowest ? next : lowest;
    }
    union {
        ushorts all;
        VECTOR(ushort) vectors[SHORTS / LANES];
    } best = {highest >= (short)0 ? __builtin_astype(highest, ushorts) : lowest};
    number top = -INFINITY;
    UNROLLED for (int i = 0; i < SHORTS / LANES; i++) {
        stored s = {best.vectors[i]};
        top = larger(widen(s, type), top);
    }
    return top;
}

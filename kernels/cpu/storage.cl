/* Loads and stores of vectors, in each storage type. None needs an aligned address. */

#define IN_MEMORY(element) VECTOR(element) __attribute__((aligned(2)))
typedef IN_MEMORY(REAL) loose_number;
typedef IN_MEMORY(ushort) memory16;
typedef IN_MEMORY(uint) memory32;
typedef IN_MEMORY(ulong) memory64;

/* A vector as it is stored. Only the member of its type's size is live. */
typedef struct {
    VECTOR(ushort) bits16;
    VECTOR(uint) bits32;
    VECTOR(ulong) bits64;
} stored;

/* Halves pass through private memory: PoCL's vload_half and vstore_half assume alignment. */
INLINE number widen(stored s, int type) {
#if HAS_F64
    if (type == TYPE_F64)
        return convert_number(VECTOR(as_double)(s.bits64));
#endif
    VECTOR(ushort) halves = s.bits16;
    VECTOR(uint) words = type == TYPE_F32 ? s.bits32 : VECTOR(convert_uint)(s.bits16) << 16;
    return convert_number(type == TYPE_F16 ? VECTOR(vload_half)(0, (const half *)&halves)
                                           : VECTOR(as_float)(words));
}

/* Leaves each lane's bf16 in its upper half. The addition would carry out of some NaNs. Only an
 * input that is wider than bf16 can bring such a one: the tables have none, and arithmetic makes
 * none. */
INLINE VECTOR(uint) round_in_words(VECTOR(float) value) {
    if ((FEATURES & FEATURE_OTHER) && OTHER_TYPE != TYPE_BF16)
        value = value == value ? value : as_float(0x7fc00000);
    VECTOR(uint) bits = VECTOR(as_uint)(value);
    return bits + 0x7fff + ((bits >> 16) & 1);
}

/* Distributions build PoCL for older processors, which hides the builtins that round to bf16. */
#define ROUNDS_TO_BF16 (HAS_AVX512 && HOST_HAS_BF16)

INLINE VECTOR(ushort) round_to_bf16(VECTOR(float) value) {
#if ROUNDS_TO_BF16
    ushort16 rounded;
    __asm__("vcvtneps2bf16 %1, %0" : "=v"(rounded) : "v"(value));
    return rounded;
#else
    return VECTOR(convert_ushort)(round_in_words(value) >> 16);
#endif
}

/* `type` is TYPE or REAL_TYPE. */
INLINE stored narrow(number value, int type) {
    stored s;
#if TYPE == TYPE_F64
    s.bits64 = VECTOR(as_ulong)(value);
#else
    VECTOR(ushort) halves = 0;
    if (type == TYPE_F16)
        JOIN(VECTOR(vstore_half), _rte)(value, 0, (half *)&halves);
    s.bits16 = type == TYPE_F16 ? halves : round_to_bf16(value);
    s.bits32 = VECTOR(as_uint)(value);
#endif
    return s;
}

INLINE stored load_whole(global const uchar *from, int type) {
    stored s;
    if (bytes_of(type) == 2)
        s.bits16 = *(global const memory16 *)from;
    else if (bytes_of(type) == 4)
        s.bits32 = *(global const memory32 *)from;
    else
        s.bits64 = *(global const memory64 *)from;
    return s;
}

INLINE number load_packed(global const uchar *from, int type) {
    return widen(load_whole(from, type), type);
}

/* A streaming store passes the cache by, and needs an aligned address. */
#ifdef __x86_64__
#define STORE(memory, element, bits)                                                               \
    if (streams)                                                                                   \
        __builtin_nontemporal_store(bits, (global VECTOR(element) *)to);                           \
    else                                                                                           \
        *(global memory *)to = bits
#define CAN_STREAM true
#define PREFETCH(address, cache) __builtin_prefetch((const void *)(size_t)(address), 0, cache)
#else
#define STORE(memory, element, bits) *(global memory *)to = bits
#define CAN_STREAM false
#define PREFETCH(address, cache)
#endif

enum { SECOND_CACHE = 2, FIRST_CACHE };

INLINE void store_packed(global uchar *to, int type, stored s, bool streams) {
    if (bytes_of(type) == 2) {
        STORE(memory16, ushort, s.bits16);
    } else if (bytes_of(type) == 4) {
        STORE(memory32, uint, s.bits32);
    } else {
        STORE(memory64, ulong, s.bits64);
    }
}

INLINE void read_lane(stored *s, int lane, global const uchar *from, long index, int type) {
    if (bytes_of(type) == 2)
        ((ushort *)&s->bits16)[lane] = ((global const ushort *)from)[index];
    else if (bytes_of(type) == 4)
        ((uint *)&s->bits32)[lane] = ((global const uint *)from)[index];
    else
        ((ulong *)&s->bits64)[lane] = ((global const ulong *)from)[index];
}

INLINE void write_lane(const stored *s, int lane, global uchar *to, long index, int type) {
    if (bytes_of(type) == 2)
        ((global ushort *)to)[index] = ((const ushort *)&s->bits16)[lane];
    else if (bytes_of(type) == 4)
        ((global uint *)to)[index] = ((const uint *)&s->bits32)[lane];
    else
        ((global ulong *)to)[index] = ((const ulong *)&s->bits64)[lane];
}

NOT_INLINE void gather_some(stored *s, global const uchar *from, int type, long stride, int lanes) {
    *s = (stored){0, 0, 0};
    for (int lane = 0; lane < lanes; lane++)
        read_lane(s, lane, from, lane * stride, type);
}

/* `lanes` contiguous elements, at least one. The other lanes hold anything. */
INLINE stored load_some(global const uchar *from, int type, int lanes) {
    stored s;
#if HAS_AVX512
    ushort some = (1 << lanes) - 1;
    if (bytes_of(type) == 2)
        s.bits16 = as_ushort16(
            __builtin_ia32_loaddquhi256_mask((const short16 *)(size_t)from, (short16)0, some));
    else
        s.bits32 =
            as_uint16(__builtin_ia32_loaddqusi512_mask((const int *)(size_t)from, (int16)0, some));
    if (bytes_of(type) < 8)
        return s;
#endif
#if defined(__x86_64__) || defined(__aarch64__)
    /* A load that stays within the first element's page cannot fault. */
    if (lanes == LANES || (size_t)from % 4096 + LANES * bytes_of(type) <= 4096)
        return load_whole(from, type);
#endif
    stored gathered;
    gather_some(&gathered, from, type, 1, lanes);
    return gathered;
}

/* The first `lanes` lanes, at least one, `stride` elements apart. */
INLINE number load_lanes(global const uchar *from, int type, long stride, int lanes, real fill) {
    stored s;
    if (stride == 1)
        return first_lanes(widen(load_some(from, type, lanes), type), lanes, fill);
    if (lanes < LANES) {
        stored gathered;
        gather_some(&gathered, from, type, stride, lanes);
        return first_lanes(widen(gathered, type), lanes, fill);
    }
    /* A vector stays in registers only if every lane's number is a constant. */
    UNROLLED for (int lane = 0; lane < LANES; lane++) {
        read_lane(&s, lane, from, lane * stride, type);
    }
    return widen(s, type);
}

INLINE void store_lanes(global uchar *to, int type, long stride, int lanes, stored s) {
#if HAS_AVX512
    ushort some = (1 << lanes) - 1;
    if (stride == 1 && bytes_of(type) == 2) {
        __builtin_ia32_storedquhi256_mask((short16 *)(size_t)to, as_short16(s.bits16), some);
        return;
    }
    if (stride == 1) {
        __builtin_ia32_storedqusi512_mask((int *)(size_t)to, as_int16(s.bits32), some);
        return;
    }
#endif
    if (lanes < LANES) {
        stored in_memory = s;
        for (int lane = 0; lane < lanes; lane++)
            write_lane(&in_memory, lane, to, lane * stride, type);
    } else if (stride == 1) {
        store_packed(to, type, s, false);
    } else {
        UNROLLED for (int lane = 0; lane < LANES; lane++) {
            write_lane(&s, lane, to, lane * stride, type);
        }
    }
}

/* A table's numbers at the rows in hand: ACROSS rows one a lane, and otherwise one in all lanes. */
INLINE number load_rows(global const real *first, int rows) {
    return ACROSS ? load_lanes((global const uchar *)first, REAL_TYPE, 1, rows, 0) : *first;
}

INLINE void store_rows(global real *first, int rows, number value) {
    if (ACROSS)
        store_lanes((global uchar *)first, REAL_TYPE, 1, rows, narrow(value, REAL_TYPE));
    else
        *first = value.s0;
}

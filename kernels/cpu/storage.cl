/* Loads and stores of vectors, in each storage type. */

/* A vector in memory. The gpu shape aligns its accesses; the cpu shape has no need to. */
#if GPU_SHAPE
#define IN_MEMORY(element) VECTOR(element)
#else
#define IN_MEMORY(element) VECTOR(element) __attribute__((aligned(sizeof(element))))
#endif
typedef IN_MEMORY(ushort) memory16;
typedef IN_MEMORY(uint) memory32;
typedef IN_MEMORY(ulong) memory64;

/* A vector as it is stored. Only the member of its type's size is live. */
typedef struct {
    VECTOR(ushort) bits16;
    VECTOR(uint) bits32;
    VECTOR(ulong) bits64;
} stored;

INLINE int bytes_of(int type) {
    return type == TYPE_F64 ? 8 : type == TYPE_F32 ? 4 : 2;
}

/* Halves pass through private memory: PoCL's vload_half and vstore_half assume alignment. */
INLINE vec widen(stored s, int type) {
#ifdef cl_khr_fp64
    if (type == TYPE_F64)
        return in_lane_order(convert_vec(VECTOR(as_double)(s.bits64)));
#endif
#if SWAPPED_LANES
    ushort16 b = s.bits16;
    if (type == TYPE_BF16)
        return (vec)(as_float8((ushort16)(0, b.s0, 0, b.s1, 0, b.s2, 0, b.s3, 0, b.s8, 0, b.s9, 0,
                                          b.sa, 0, b.sb)),
                     as_float8((ushort16)(0, b.s4, 0, b.s5, 0, b.s6, 0, b.s7, 0, b.sc, 0, b.sd, 0,
                                          b.se, 0, b.sf)));
#endif
    VECTOR(ushort) halves = s.bits16;
    return in_lane_order(
        convert_vec(type == TYPE_F16
                        ? VECTOR(vload_half)(0, (const half *)&halves)
                        : VECTOR(as_float)(
                              type == TYPE_F32 ? s.bits32 : VECTOR(convert_uint)(s.bits16) << 16)));
}

/* Makes any NaN one that round_to_bf16 keeps. So is one that arithmetic makes or bf16 holds. */
INLINE vec tame(vec value) {
    if (TYPE != TYPE_BF16)
        return value;
    return value == value ? value : (real)as_float(0x7fc00000);
}

/* For words below 2^16. */
INLINE VECTOR(ushort) pack_words(VECTOR(uint) words) {
#if SWAPPED_LANES
    return as_ushort16(__builtin_ia32_packusdw256(as_int8(words.lo), as_int8(words.hi)));
#else
    return VECTOR(convert_ushort)(words);
#endif
}

#if defined(__AVX512F__) && LANES == 16 && HOST_HAS_BF16
#define ROUNDS_TO_BF16 1
#else
#define ROUNDS_TO_BF16 0
#endif

INLINE VECTOR(ushort) round_to_bf16(VECTOR(float) value) {
#if ROUNDS_TO_BF16
    /* Distributions build PoCL for older processors, which hides this instruction's builtin. */
    ushort16 rounded;
    __asm__("vcvtneps2bf16 %1, %0" : "=v"(rounded) : "v"(value));
    return rounded;
#else
    VECTOR(uint) bits = VECTOR(as_uint)(value);
    return pack_words((bits + 0x7fff + ((bits >> 16) & 1)) >> 16);
#endif
}

/* `type` is TYPE or REAL_TYPE, and the value is tame. */
INLINE stored narrow(vec value, int type) {
    stored s;
#if TYPE == TYPE_F64
    s.bits64 = VECTOR(as_ulong)(value);
#else
    VECTOR(ushort) halves = 0;
    if (type == TYPE_F16)
        JOIN(VECTOR(vstore_half), _rte)(value, 0, (half *)&halves);
    s.bits16 = type == TYPE_F16 ? halves : round_to_bf16(value);
    s.bits32 = VECTOR(as_uint)(in_lane_order(value));
#endif
    return s;
}

INLINE vec load_packed(global const uchar *from, int type) {
    stored s;
    if (bytes_of(type) == 2) {
#if GPU_SHAPE && LANES == 8
        /* NVIDIA has no access to eight shorts. The compiler must not see that these words are
         * such. */
        uint4 words = *(global const uint4 *)from;
        s.bits16.even = convert_ushort4(words);
        s.bits16.odd = convert_ushort4(words >> 16);
#else
        s.bits16 = *(global const memory16 *)from;
#endif
    } else if (bytes_of(type) == 4)
        s.bits32 = *(global const memory32 *)from;
    else
        s.bits64 = *(global const memory64 *)from;
    return widen(s, type);
}

/* A streaming store passes the cache by, and needs an aligned address. */
#if defined(__x86_64__) && !GPU_SHAPE
#define STORE(memory, element, bits)                                                               \
    if (stream)                                                                                    \
        __builtin_nontemporal_store(bits, (global VECTOR(element) *)to);                           \
    else                                                                                           \
        *(global memory *)to = bits
#define CAN_STREAM true
#define PREFETCH(address) __builtin_prefetch((const void *)(size_t)(address), 0, 2)
#else
#define STORE(memory, element, bits) *(global memory *)to = bits
#define CAN_STREAM false
#define PREFETCH(address)
#endif

INLINE void store_packed(global uchar *to, int type, stored s, bool stream) {
    if (bytes_of(type) == 2) {
#if GPU_SHAPE && LANES == 8
        *(global uint4 *)to = convert_uint4(s.bits16.even) | convert_uint4(s.bits16.odd) << 16;
#else
        STORE(memory16, ushort, s.bits16);
#endif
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

/* A vector stays in registers only if every lane's number is a constant. A CPU can afford a loop
 * through memory where a vector is not whole. */
#define EVERY_LANE(lane) UNROLLED for (int lane = 0; lane < LANES; lane++)
#if GPU_SHAPE
#define EACH_LANE(lane, lanes) EVERY_LANE(lane) if (lane < (lanes))
#else
#define EACH_LANE(lane, lanes) for (int lane = 0; lane < (lanes); lane++)
#endif

OUTLINED __attribute__((pure)) vec gather_some(global const uchar *from, int type, long stride,
                                               int lanes) {
    stored s = {0, 0, 0};
    EACH_LANE(lane, lanes) {
        read_lane(&s, lane, from, lane * stride, type);
    }
    return widen(s, type);
}

/* The first `lanes` lanes, at least one, `stride` elements apart. */
INLINE vec load_lanes(global const uchar *from, int type, long stride, int lanes, real fill) {
    /* On a CPU, a load that stays within the first element's page cannot fault. */
    bool in_page = ON_HOST && (size_t)from % 4096 + LANES * bytes_of(type) <= 4096;
    if (!GPU_SHAPE && stride == 1 && (lanes == LANES || in_page))
        return first_lanes(load_packed(from, type), lanes, fill);
    if (GPU_SHAPE || lanes < LANES)
        return first_lanes(gather_some(from, type, stride, lanes), lanes, fill);
    stored s;
    EVERY_LANE(lane) {
        read_lane(&s, lane, from, lane * stride, type);
    }
    return widen(s, type);
}

INLINE void store_lanes(global uchar *to, int type, long stride, int lanes, stored s) {
    if (GPU_SHAPE || lanes < LANES) {
        stored in_memory = s;
        EACH_LANE(lane, lanes) {
            write_lane(&in_memory, lane, to, lane * stride, type);
        }
    } else if (stride == 1) {
        store_packed(to, type, s, false);
    } else {
        EVERY_LANE(lane) {
            write_lane(&s, lane, to, lane * stride, type);
        }
    }
}

OUTLINED void store_reals(global real *to, int lanes, vec value) {
    store_lanes((global uchar *)to, REAL_TYPE, 1, lanes, narrow(value, REAL_TYPE));
}

/* Vectors of reals, and their loads and stores in each storage type.
 * Built with TYPE, and with GPU_SHAPE, GROUP and UNROLL. */

#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("unroll")
#define ROLLED _Pragma("nounroll")
#if defined(__x86_64__) || defined(__aarch64__)
#define ON_HOST 1
#else
#define ON_HOST 0
#endif

/* On a CPU, one copy of a function keeps builds short, and gives its loop all the registers. A GPU
 * has no cheap calls. */
#if GPU_SHAPE && !ON_HOST
#define OUTLINED INLINE
#else
#define OUTLINED static __attribute__((noinline))
#endif

#define JOIN_TOKENS(a, b) a##b
#define JOIN(a, b) JOIN_TOKENS(a, b)
#define VECTOR(name) JOIN(name, LANES)

/* A cpu vector is 64 bytes of reals; a gpu vector is 16 bytes of storage. */
#if TYPE == TYPE_F64
#define REAL double
#define REAL_BITS long
#define REAL_TYPE TYPE_F64
#define LOWEST (-DBL_MAX)
#if GPU_SHAPE
#define LANES 2
#else
#define LANES 8
#endif
#else
#define REAL float
#define REAL_BITS int
#define REAL_TYPE TYPE_F32
#define LOWEST (-FLT_MAX)
#if !GPU_SHAPE
#define LANES 16
#elif TYPE == TYPE_F32
#define LANES 4
#else
#define LANES 8
#endif
#endif

typedef REAL real;
typedef VECTOR(REAL) vec;
typedef VECTOR(REAL_BITS) mask;
#define as_vec VECTOR(JOIN(as_, REAL))
#define as_mask VECTOR(JOIN(as_, REAL_BITS))
#define convert_vec VECTOR(JOIN(convert_, REAL))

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

/* AVX2 widens and narrows bf16 within each half of a register. To save moves between the halves,
 * a vector then has its second and third quarters swapped. */
#if defined(__AVX2__) && !defined(__AVX512F__) && !GPU_SHAPE && TYPE == TYPE_BF16
#define SWAPPED_LANES 1
#else
#define SWAPPED_LANES 0
#endif

/* From memory's order to the lanes', or back. */
INLINE vec in_lane_order(vec v) {
#if SWAPPED_LANES
    return v.s012389ab4567cdef;
#else
    return v;
#endif
}

INLINE vec lane_numbers(void) {
    const real numbers[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return in_lane_order(VECTOR(vload)(0, numbers));
}

INLINE vec first_lanes(vec value, int lanes, real fill) {
    return lane_numbers() < (real)lanes ? value : fill;
}

/* b, if either is NaN: that is one instruction. */
INLINE vec higher(vec a, vec b) {
    return a > b ? a : b;
}

INLINE bool any_above(vec a, vec b) {
#if defined(__AVX512F__) && LANES == 16
    return __builtin_ia32_cmpps512_mask(a, b, 30 /* greater */, 0xffff, 4) != 0;
#elif defined(__AVX__) && !GPU_SHAPE
    mask above = a > b;
    return __builtin_ia32_movmskps256(as_float8(above.lo | above.hi)) != 0;
#else
    return any(a > b);
#endif
}

/* Leave the sum, or the largest, in every lane. */
INLINE vec lanes_sum(vec v) {
    UNROLLED for (int i = 1; i < LANES; i *= 2) {
        v = (vec)(v.even, v.even) + (vec)(v.odd, v.odd);
    }
    return v;
}

INLINE vec lanes_max(vec v) {
    UNROLLED for (int i = 1; i < LANES; i *= 2) {
        v = higher((vec)(v.even, v.even), (vec)(v.odd, v.odd));
    }
    return v;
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

INLINE VECTOR(ushort) round_to_bf16(VECTOR(float) value) {
#if defined(__AVX512F__) && LANES == 16 && HOST_HAS_BF16
    /* Distributions build PoCL for older processors, which hides this instruction's builtin. */
    ushort16 rounded;
    __asm__("vcvtneps2bf16 %1, %0" : "=v"(rounded) : "v"(value));
    return rounded;
#else
    VECTOR(uint) bits = VECTOR(as_uint)(value);
    bits = (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
#if SWAPPED_LANES
    return as_ushort16(__builtin_ia32_packusdw256(as_int8(bits.lo), as_int8(bits.hi)));
#else
    return VECTOR(convert_ushort)(bits);
#endif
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

/* Many x86 processors take a hundred cycles over a denormal result, so f32's become 0. The thread
 * may be the caller's, so it gets its mode back, with its streamed stores in order. */
INLINE uint enter_kernel(void) {
#if defined(__x86_64__) && !GPU_SHAPE
    uint mode = __builtin_ia32_stmxcsr(), all_masked = 0x1f80, flush_to_zero = 0x8000;
    __builtin_ia32_ldmxcsr(all_masked | (TYPE == TYPE_F64 ? 0 : flush_to_zero));
    return mode;
#else
    return 0;
#endif
}

INLINE void leave_kernel(uint mode) {
#if defined(__x86_64__) && !GPU_SHAPE
    __builtin_ia32_ldmxcsr(mode);
    __builtin_ia32_sfence();
#endif
}

INLINE void store_packed(global uchar *to, int type, vec value, bool stream) {
    stored s = narrow(value, type);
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

/* A GPU keeps a vector in registers only if every lane's number is a constant. */
#if GPU_SHAPE
#define EACH_LANE(lane, lanes) UNROLLED for (int lane = 0; lane < LANES; lane++) if (lane < (lanes))
#else
#define EACH_LANE(lane, lanes) for (int lane = 0; lane < (lanes); lane++)
#endif

/* The first `lanes` lanes, at least one, `stride` elements apart. */
OUTLINED __attribute__((pure)) vec load_lanes(global const uchar *from, int type, long stride,
                                              int lanes, real fill) {
    /* On a CPU, a load that stays within the first element's page cannot fault. */
    bool in_page = ON_HOST && (size_t)from % 4096 + LANES * bytes_of(type) <= 4096;
    if (!GPU_SHAPE && stride == 1 && (lanes == LANES || in_page))
        return first_lanes(load_packed(from, type), lanes, fill);
    stored s = {0, 0, 0};
    EACH_LANE(lane, lanes) {
        read_lane(&s, lane, from, lane * stride, type);
    }
    return first_lanes(widen(s, type), lanes, fill);
}

OUTLINED void store_lanes(global uchar *to, int type, long stride, int lanes, vec value) {
    if (!GPU_SHAPE && lanes == LANES && stride == 1) {
        store_packed(to, type, value, false);
        return;
    }
    stored s = narrow(value, type);
    EACH_LANE(lane, lanes) {
        write_lane(&s, lane, to, lane * stride, type);
    }
}

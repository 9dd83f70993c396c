/* Vectors of reals. Built with TYPE, and with GPU_SHAPE, GROUP and UNROLL. */

#pragma OPENCL FP_CONTRACT ON

/* Both come from code for features that are off. Oclgrind would count them on stderr. */
#ifdef __clang__
#pragma clang diagnostic ignored "-Warray-bounds"
#pragma clang diagnostic ignored "-Wconstant-logical-operand"
#endif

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

/* PoCL's own floor takes several instructions. */
INLINE vec round_down(vec v) {
#if ON_HOST && __clang_major__ >= 14
    return __builtin_elementwise_floor(v);
#else
    return floor(v);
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

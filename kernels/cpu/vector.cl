/* The terms' `number` as 64 bytes of reals. kernels/scalar.h has the same words for one real. */

#if TYPE == TYPE_F64
#define LANES 8
#else
#define LANES 16
#endif

#define JOIN_TOKENS(a, b) a##b
#define JOIN(a, b) JOIN_TOKENS(a, b)
#define VECTOR(name) JOIN(name, LANES)

typedef VECTOR(REAL) number;
typedef VECTOR(REAL_BITS) number_bits;

#define number_of_bits VECTOR(JOIN(as_, REAL))
#define bits_of_number VECTOR(JOIN(as_, REAL_BITS))
#define convert_number VECTOR(JOIN(convert_, REAL))
#define number_of_integer convert_number

#if defined(__AVX512F__) && defined(__AVX512DQ__) && defined(__AVX512BW__) && LANES == 16
#define HAS_AVX512 1
#else
#define HAS_AVX512 0
#endif

INLINE number lane_numbers(void) {
    const real numbers[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return VECTOR(vload)(0, numbers);
}

INLINE number first_lanes(number value, int lanes, real fill) {
    return lane_numbers() < (real)lanes ? value : fill;
}

/* The compiler's own fusing costs no call into the driver's library. */
INLINE number multiply_add(number a, number b, number c) {
#if defined(__FMA__) || defined(__aarch64__)
#pragma OPENCL FP_CONTRACT ON
    return a * b + c;
#else
    return FUSED(a, b, c);
#endif
}

INLINE bool any_above(number a, number b) {
#if HAS_AVX512
    return __builtin_ia32_cmpps512_mask(a, b, 30 /* greater */, 0xffff, 4) != 0;
#elif defined(__AVX__)
    number_bits above = a > b;
    return __builtin_ia32_movmskps256(as_float8(above.lo | above.hi)) != 0;
#else
    return any(a > b);
#endif
}

/* PoCL's own floor takes several instructions. */
INLINE number round_down(number v) {
#if (defined(__x86_64__) || defined(__aarch64__)) && __clang_major__ >= 14
    return __builtin_elementwise_floor(v);
#else
    return floor(v);
#endif
}

/* Leave the sum, or the largest, in every lane. */
#if LANES == 16
#define ACROSS_LANES(v, combine)                                                                   \
    v = combine(v, v.s89abcdef01234567);                                                           \
    v = combine(v, v.s45670123cdef89ab);                                                           \
    v = combine(v, v.s23016745ab89efcd);                                                           \
    return combine(v, v.s1032547698badcfe)
#else
#define ACROSS_LANES(v, combine)                                                                   \
    v = combine(v, v.s45670123);                                                                   \
    v = combine(v, v.s23016745);                                                                   \
    return combine(v, v.s10325476)
#endif
#define PLUS(a, b) ((a) + (b))
#define LARGER(a, b) ((a) > (b) ? (a) : (b))

INLINE number lanes_sum(number v) {
    ACROSS_LANES(v, PLUS);
}

INLINE number lanes_max(number v) {
    ACROSS_LANES(v, LARGER);
}

/* Many x86 processors take a hundred cycles over a denormal result, so f32's become 0. The thread
 * may be the caller's, so it gets its mode back, with its streamed stores in order. */
INLINE uint enter_kernel(void) {
#ifdef __x86_64__
    uint mode = __builtin_ia32_stmxcsr(), all_masked = 0x1f80, flush_to_zero = 0x8000;
    __builtin_ia32_ldmxcsr(all_masked | (TYPE == TYPE_F64 ? 0 : flush_to_zero));
    return mode;
#else
    return 0;
#endif
}

INLINE void leave_kernel(uint mode) {
#ifdef __x86_64__
    __builtin_ia32_ldmxcsr(mode);
    __builtin_ia32_sfence();
#endif
}

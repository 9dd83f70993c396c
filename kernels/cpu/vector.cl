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

/* 2^f, on [0, 1] in f32 and on [-0.5, 0.5] in f64. Each fit leaves 2^0 exact, so a row's largest
 * logit adds exactly 1. */
INLINE number fraction_power(number f, int precision) {
#if TYPE == TYPE_F64
    const real fit[] = {0.69314718055994531,   0.24022650695910098,   0.055504108664821594,
                        0.0096181291076068885, 0.0013333558146416935, 0.0001540353044173605,
                        1.5252733829836118e-5, 1.321544258792169e-6,  1.0178062445845774e-7,
                        7.0725859492692237e-9, 4.4549605981865184e-10}; /* within 9.0e-18 */
    const int degree = 11;
#else
    const real fits[][5] = {
        {0.695116818f, 0.227644965f, 0.0770670623f},                                 /* 8.6e-05 */
        {0.693044841f, 0.241280213f, 0.052242469f, 0.0134266866f},                   /* 2.9e-06 */
        {0.693151295f, 0.240164444f, 0.0557999127f, 0.00901702978f, 0.00186713028f}, /* 9.4e-08 */
    };
    const real *fit = fits[precision];
    const int degree = 3 + precision;
#endif
    number sum = fit[degree - 1];
    UNROLLED for (int i = 9; i >= 0; i--) {
        if (i < degree - 1)
            sum = multiply_add(sum, f, fit[i]);
    }
    return multiply_add(sum, f, 1);
}

/* 2^t for t below 127. It keeps NaN, and takes -inf to 0. */
INLINE number power_of_two(number t, int precision) {
#if HAS_AVX512
    number f = __builtin_ia32_reduceps512_mask(t, 9 /* t - floor(t) */, t, 0xffff, 4);
    number power = fraction_power(f, precision);
    return __builtin_ia32_scalefps512_mask(power, t, power, 0xffff, 4);
#else
    /* Adding `shifter` to an integer leaves its biased exponent in the lowest bits. At the lower
     * bound those are the bits of 0. In f64 the bias is 64 more, and the polynomial that much
     * smaller, so that a result can be denormal. */
    const real bias = TYPE == TYPE_F64 ? 1087 : 127;
    const real shifter = (real)(3L << (FRACTION_BITS - 1)) + bias;
    t = LARGER((number)-bias, t);
    number whole = TYPE == TYPE_F64 ? t + shifter - shifter : round_down(t);
    number power = fraction_power(t - whole, precision);
    return (TYPE == TYPE_F64 ? power * 0x1p-64f : power) *
           number_of_bits(bits_of_number(whole + shifter) << FRACTION_BITS);
#endif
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

/* The exponential and the softcap. Both keep NaN, and the exponential takes -inf to 0. */

/* The degree of 2^f's polynomial on [0, 1), and its largest relative error. */
#define DEGREE_COARSE 3 /* 8.6e-5: a fortieth of bf16's spacing */
#define DEGREE_FINE 4   /* 2.9e-6 */
#define DEGREE_FULL 5   /* 8.7e-8 */
#define DEGREE_MINUS_ONE 6 /* 2.7e-8 of 2^f - 1 */

#if TYPE == TYPE_F64

#define LOG2_E M_LOG2E
#define SATURATED 1000

INLINE vec power_of_two(vec t, int degree) {
    return exp2(t);
}

INLINE vec power_of_two_minus_one(vec t) {
    return expm1(t * M_LN2);
}

#else

#define LOG2_E M_LOG2E_F
#define SATURATED 126 /* 2^t is finite up to here */

/* (2^f - 1) / f. Minimax fits that leave 2^0 exact, so a row's largest logit adds exactly 1. */
INLINE vec power_slope(vec f, int degree) {
    if (degree == DEGREE_COARSE)
        return 0.69511652f + f * (0.227646112f + f * 0.0770660192f);
    if (degree == DEGREE_FINE)
        return 0.693044841f + f * (0.241280153f + f * (0.0522425994f + f * 0.0134266065f));
    if (degree == DEGREE_FULL)
        return 0.693151295f +
               f * (0.240164459f + f * (0.0557999089f + f * (0.00901703816f + f * 0.00186712632f)));
    vec high = 0.00965065137f + f * (0.00127100572f + f * 0.000207455727f);
    return 0.693147182f + f * (0.240227133f + f * (0.055496566f + f * high));
}

/* t - floor(t), and value * 2^floor(t), for t below 128. */
#if defined(__AVX512DQ__) && LANES == 16
INLINE vec fraction(vec t) {
    return __builtin_ia32_reduceps512_mask(t, 9 /* round down */, t, 0xffff, 4);
}

INLINE vec scale_by_floor(vec value, vec t) {
    return __builtin_ia32_scalefps512_mask(value, t, value, 0xffff, 4);
}
#else
/* At -127 the exponent's bits are those of 0. */
INLINE vec above_underflow(vec t) {
    return t < -127.0f ? -127.0f : t;
}

INLINE vec fraction(vec t) {
    return above_underflow(t) - floor(above_underflow(t));
}

INLINE vec scale_by_floor(vec value, vec t) {
    return value * as_vec(as_mask(floor(above_underflow(t)) + (0x1.8p23f + 127)) << 23);
}
#endif

INLINE vec power_of_two(vec t, int degree) {
    vec f = fraction(t);
    return scale_by_floor(1 + f * power_slope(f, degree), t);
}

/* For t >= 0, with no cancellation near 0. */
INLINE vec power_of_two_minus_one(vec t) {
    vec f = fraction(t), whole = scale_by_floor(1, t);
    return (whole - 1) + whole * (f * power_slope(f, DEGREE_MINUS_ONE));
}

#endif

/* tanh(scale * x), with infinities kept, and its slope 1 - tanh^2 to full relative accuracy. */
INLINE vec capped(vec x, real scale, vec *slope) {
    mask sign = as_mask(x) & as_mask((vec)(-(real)0));
    vec size = as_vec(as_mask(x) ^ sign), t = size * (2 * LOG2_E * scale);
    vec grown = power_of_two_minus_one(t < SATURATED ? t : SATURATED);
    vec rest = 1 / (grown + 2);
    *slope = t < SATURATED ? 4 * rest * (1 - rest) : 0;
    return size < INFINITY ? as_vec(as_mask(grown / (grown + 2)) | sign) : x;
}

typedef vec record_number;
#define RECORD_FUNCTION INLINE
#define RECORD_UNROLLED UNROLLED

INLINE vec record_exp(vec x) {
    return power_of_two(x * LOG2_E, DEGREE_FULL);
}

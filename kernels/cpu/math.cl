/* The exponential and the softcap. Both keep NaN, and the exponential takes -inf to 0. */

/* The degree of 2^f's polynomial on [-0.5, 0.5] in f32, and its largest relative error. */
#define DEGREE_COARSE 3 /* 1.0e-4: a fortieth of bf16's spacing */
#define DEGREE_FINE 4   /* 2.8e-6 */
#define DEGREE_FULL 5   /* 9.1e-8 */

#if TYPE == TYPE_F64
#define LOG2_E M_LOG2E
#else
#define LOG2_E M_LOG2E_F
#endif

/* The zero whose addition the compiler may leave out. */
#define NOTHING (-(real)0)

/* The exponent d * rate + lift, of two. The rate is positive, and the lift an integer. */
typedef struct {
    vec d;
    real rate;
    vec lift;
} exponent;

/* Of exp(gain * d). */
INLINE exponent natural(vec d, real gain) {
    exponent e = {d, gain * LOG2_E, NOTHING};
    return e;
}

#if GPU_SHAPE

/* A GPU has an instruction for it. */
INLINE vec add_power(vec sum, vec factor, exponent e, int degree) {
    return factor * exp2(e.d * e.rate + e.lift) + sum;
}

#else

/* factor * 2^f. The fits leave 2^0 exact, so a row's largest logit adds exactly 1. A loop
 * multiplies the coefficients by its factor once. */
INLINE vec fraction_power(vec factor, vec f, int degree) {
#if TYPE == TYPE_F64
    const real fit[] = {0.69314718055994531,   0.24022650695910098,   0.055504108664821594,
                        0.0096181291076068885, 0.0013333558146416935, 0.0001540353044173605,
                        1.5252733829836118e-5, 1.321544258792169e-6,  1.0178062445845774e-7,
                        7.0725859492692237e-9, 4.4549605981865184e-10}; /* 9.0e-18 */
    degree = 11;
#else
    const real fits[][DEGREE_FULL] = {
        {0.693282926f, 0.24221096f, 0.0550089367f},
        {0.693124193f, 0.240240986f, 0.0559064247f, 0.00958285376f},
        {0.693146978f, 0.240222421f, 0.0555073374f, 0.00967151264f, 0.00132647272f}};
    const real *fit = fits[degree - DEGREE_COARSE];
#endif
    vec sum = 0;
    UNROLLED for (int i = 10; i >= 0; i--) {
        if (i < degree)
            sum = i == degree - 1 ? factor * fit[i] : sum * f + factor * fit[i];
    }
    return sum * f + factor;
}

/* sum + factor * 2^e, for an exponent below 127. */
INLINE vec add_power(vec sum, vec factor, exponent e, int degree) {
#if defined(__AVX512DQ__) && LANES == 16
    vec t = e.d * e.rate, lift = as_vec(as_mask(e.lift + (0x1.8p23f + 127)) << 23);
    vec f = __builtin_ia32_reduceps512_mask(t, 8 /* t - rint(t) */, t, 0xffff, 4);
    vec value = fraction_power(factor * lift, f, degree);
    return __builtin_ia32_scalefps512_mask(value, t - f, value, 0xffff, 4) + sum;
#else
    /* Adding `shifter` rounds to an integer, and leaves its biased exponent in the lowest bits. At
     * the lower bound those are the bits of 0. In f64 the bias is 64 more, and the polynomial that
     * much smaller, so that a result can be denormal. */
    const int fraction_bits = TYPE == TYPE_F64 ? 52 : 23, bias = TYPE == TYPE_F64 ? 1087 : 127;
    vec shifter = (real)(3L << (fraction_bits - 1)) + bias + e.lift;
    vec lowest = (-bias - e.lift) * (1 / e.rate), d = lowest > e.d ? lowest : e.d;
    vec shifted = d * e.rate + shifter, f = d * e.rate + (shifter - shifted);
    vec power = as_vec(as_mask(shifted) << fraction_bits);
    return TYPE == TYPE_F64 ? fraction_power(0x1p-64f, f, degree) * power * factor + sum
                            : fraction_power(factor, f, degree) * power + sum;
#endif
}

#endif

INLINE vec power_of(exponent e, int degree) {
    return add_power(NOTHING, 1, e, degree);
}

/* The bits of 2^t in bf16, in a third fewer instructions than a power and its rounding. At 2^16 the
 * spacing of f32 is that of bf16's fraction, so the last sum rounds, and leaves them lowest. */
INLINE VECTOR(ushort) power_in_bf16(vec t) {
#if TYPE == TYPE_BF16
    t = -127 > t ? -127 : t; /* there they are those of 0 */
    vec whole = round_down(t), f = t - whole;
    vec slope = 0.69511652f + f * (0.227646112f + f * 0.0770660192f); /* 8.6e-5 */
    return pack_words(VECTOR(as_uint)(slope * f + (whole + (0x1.8p16f + 127))) & 0xffff);
#else
    return 0;
#endif
}

/* tanh(y), and its slope 1 - tanh^2 to full relative accuracy, for any y but an infinity. */
INLINE vec capped_anywhere(vec y, vec *slope) {
    vec small = power_of(natural(-fabs(y), 2), DEGREE_FULL), rest = 1 / (1 + small);
    *slope = 4 * small * rest * rest;
    return as_vec(as_mask(1 - 2 * small * rest) | (as_mask(y) & as_mask((vec)(-(real)0))));
}

/* tanh(scale * x), with infinities kept, and its slope. Most logits lie below the cap, where a
 * polynomial is cheaper and does not cancel. A lane's result does not depend on its neighbours. */
INLINE vec capped(vec x, real scale, vec *slope) {
    vec y = x * scale, square = y * y;
#if TYPE == TYPE_F64
    vec near = tanh(y);
#else
    vec high = 0.0203597613f + square * (-0.00625934104f + square * 0.00105826522f);
    vec low = -0.333329868f + square * (0.133264089f + square * (-0.0534987086f + square * high));
    vec near = y + y * square * low; /* 5.5e-8 */
#endif
    *slope = 1 - near * near;
    if (!any_above(square, 1))
        return near;
    vec far_slope, far = capped_anywhere(y, &far_slope);
    *slope = square > 1 ? far_slope : *slope;
    return fabs(x) == INFINITY ? x : square > 1 ? far : near;
}

/* A number for each row that a vector covers: ACROSS rows that is one a lane, and otherwise one. */
#if ACROSS
typedef vec per_row;
#define OF_ROWS(v) (v)
#else
typedef real per_row;
#define OF_ROWS(v) ((v).s0)
#endif

typedef per_row record_number;
#define RECORD_FUNCTION INLINE
#define RECORD_UNROLLED UNROLLED
#define RECORD_LENGTH RECORD_FIELDS(FEATURES)

INLINE per_row record_exp(per_row x) {
    return OF_ROWS(power_of(natural(x, 1), DEGREE_FULL));
}

/* Powers of two on a CPU: for its walker, and for the host's merge of records. */
#ifndef SL_POWER_H
#define SL_POWER_H

/* 2^f, on [0, 1] in f32 and on [-0.5, 0.5] in f64. Each fit leaves 2^0 exact, so a row's largest
 * logit adds exactly 1. */
INLINE number fraction_power(number f, int precision) {
#if TYPE == TYPE_F64
    const real fit[] = {0.69314718055994531,   0.24022650695910098,   0.055504108664821594,
                        0.0096181291076068885, 0.0013333558146416935, 0.0001540353044173605,
                        1.5252733829836118e-5, 1.321544258792169e-6,  1.0178062445845774e-7,
                        7.0725859492692237e-9, 4.4549605981865184e-10}; /* within 9.0e-18 */
    const int degree = 11;
    (void)precision;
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
    t = -bias > t ? (number)-bias : t;
#if TYPE == TYPE_F64
    number whole = t + shifter - shifter, power = fraction_power(t - whole, precision) * 0x1p-64;
#else
    number whole = round_down(t), power = fraction_power(t - whole, precision);
#endif
    return power * number_of_bits(bits_of_number(whole + shifter) << FRACTION_BITS);
#endif
}

#endif

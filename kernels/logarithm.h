/* A logarithm whose bits are the same for a scalar and in a vector, on every kind of processor. */
#ifndef SL_LOGARITHM_H
#define SL_LOGARITHM_H

/* Of a positive, normal number, or NaN. With x = m * 2^n and m within a factor sqrt(2) of 1,
 * log(m) = 2 * (s + s^3 / 3 + s^5 / 5 + ...) for s = (m - 1) / (m + 1). */
INLINE number logarithm(number x) {
    const int terms = REAL_TYPE == TYPE_F64 ? 10 : 4;
    number_bits n = (bits_of_number(x) - bits_of_real((real)0.70710678118654752)) >> FRACTION_BITS;
    number m = number_of_bits(bits_of_number(x) - n * ((REAL_BITS)1 << FRACTION_BITS));
    number s = (m - 1) / (m + 1), square = s * s, series = (real)2 / (real)(2 * terms + 1);
    UNROLLED for (int i = terms - 1; i > 0; i--) {
        series = multiply_add(series, square, (real)2 / (real)(2 * i + 1));
    }
    number of_m = multiply_add(series * square, s, s + s);
    return multiply_add(number_of_integer(n), (real)0.69314718055994531, of_m) + (x - x);
}

#endif

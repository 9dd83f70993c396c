/* What is done to a logit before the softmax: the margin and the softcap, each with its slope. */
#ifndef SL_TRANSFORM_H
#define SL_TRANSFORM_H

/* The margin. Past an angle of pi each half wave of the cosine is turned over, so that the logit
 * keeps falling. The angle's slope is infinite at a cosine of 1 or -1, and counts as 0 there. */
INLINE real margin_logit(const formula *f, real logit, real *slope) {
    const wide pi = (wide)3.14159265358979324, factor = f->constants[CONSTANT_ANGLE_FACTOR];
    wide x = logit > 1 ? 1 : logit < -1 ? -1 : logit, value = x;
    *slope = x == logit ? 1 : 0;
    if (factor != 1 || f->constants[CONSTANT_ANGLE_MARGIN] != 0) {
        wide half_turns = (factor * acos(x) + f->constants[CONSTANT_ANGLE_MARGIN]) / pi;
        wide whole = floor(half_turns), sine = sqrt((1 - x) * (1 + x));
        value = cospi(half_turns - whole) - 2 * whole;
        *slope = sine > 0 ? (real)(factor * sinpi(half_turns - whole) / sine) : 0;
    }
    return logit - logit == 0 ? (real)(value - f->constants[CONSTANT_COSINE_MARGIN]) : logit;
}

/* The softcap: tanh(scale * x) with infinities kept, and its slope 1 - tanh^2 to full relative
 * accuracy. Most logits lie below the cap, where a polynomial is cheaper and does not cancel. A
 * lane's result does not depend on its neighbours. */
INLINE number capped(number x, real scale, number *slope) {
    number y = x * scale, square = y * y, near_value;
    if (sizeof(real) > sizeof(float)) {
        near_value = tanh(y);
    } else {
        number fit = multiply_add(square, 0.00105826522f, -0.00625934104f);
        fit = multiply_add(square, multiply_add(square, fit, 0.0203597613f), -0.0534987086f);
        fit = multiply_add(square, multiply_add(square, fit, 0.133264089f), -0.333329868f);
        near_value = multiply_add(y * square, fit, y); /* within 5.5e-8 */
    }
    *slope = multiply_add(-near_value, near_value, 1);
    if (!any_above(square, 1))
        return near_value;
    number size = larger(-y, y), small = power_of_two(size * (-2 * LOG2_E), PRECISION_FULL);
    number rest = 1 / (1 + small), far_value = multiply_add(-2 * small, rest, 1);
    *slope = square > 1 ? 4 * small * rest * rest : *slope;
    far_value = larger(-x, x) == (real)INFINITY ? x : y < 0 ? -far_value : far_value;
    return square > 1 ? far_value : near_value;
}

/* With FEATURE_MARGIN, a walker passes label_logit's result for the label's class. */
INLINE element element_of(const formula *f, number logit, number other, number weight) {
    element e = {logit, 1, other, weight};
    if (HAS(FEATURE_SOFTCAP))
        e.value = capped(logit, f->constants[CONSTANT_CAP_SCALE], &e.slope);
    return e;
}

/* The logit that stands for the label's own, and the slope that multiplies the output there. */
INLINE real label_logit(const formula *f, real logit, real *slope) {
    *slope = 1;
    real unused;
    if (!HAS(FEATURE_MARGIN))
        return logit;
    return margin_logit(f, logit, HAS(FEATURE_EMIT_OUTPUT) ? &unused : slope);
}

#endif

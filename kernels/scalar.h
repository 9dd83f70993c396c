/* The terms' `number` as one real: for the gpu walker, and for the kernels that work on rows.
 * kernels/cpu/vector.cl has the same words for a vector. */
#ifndef SL_SCALAR_H
#define SL_SCALAR_H

typedef real number;
typedef REAL_BITS number_bits;

#define number_of_bits real_of_bits
#define bits_of_number bits_of_real
#define number_of_integer(integer) ((real)(integer))

INLINE number multiply_add(number a, number b, number c) {
    return FUSED(a, b, c);
}

INLINE bool any_above(number a, number b) {
    return a > b;
}

#if TYPE == TYPE_F64
/* As a call, it does not keep its many constants in a walker's registers. */
NOT_INLINE double real_exp2(double t) {
    return exp2(t);
}
#else
#define real_exp2 quick_exp2
#endif

/* 2^t, exactly 1 at 0, and 0 at -inf. A GPU's own instruction is as precise as any term asks. */
INLINE number power_of_two(number t, int precision) {
    return real_exp2(t);
}

/* A table's numbers at the rows in hand. */
INLINE number load_rows(GLOBAL const real *first, int rows) {
    return *first;
}

INLINE void store_rows(GLOBAL real *first, int rows, number value) {
    *first = value;
}

#endif

/* The scalar types of a kernel that is built with TYPE. A `real` is what a row's arithmetic uses.
 * A `wide` is for what is done once a row, and for sums over rows. */
#ifndef SL_REAL_H
#define SL_REAL_H

#if TYPE == TYPE_F64
#define REAL double
#define REAL_BITS long
#define REAL_TYPE TYPE_F64
#define FRACTION_BITS 52
#define LOWEST (-DBL_MAX)
#define real_of_bits(bits) as_double((long)(bits))
#define bits_of_real(value) as_long(value)
#else
#define REAL float
#define REAL_BITS int
#define REAL_TYPE TYPE_F32
#define FRACTION_BITS 23
#define LOWEST (-FLT_MAX)
#define real_of_bits(bits) as_float((uint)(bits))
#define bits_of_real(value) ((int)as_uint(value))
#endif
typedef REAL real;

#if HAS_F64
typedef double wide;
#define wide_of_bits(bits) as_double((long)(bits))
#define bits_of_wide(value) as_long(value)
#else
typedef float wide;
#define wide_of_bits(bits) as_float((uint)(bits))
#define bits_of_wide(value) ((long)as_uint(value))
#endif

INLINE int bytes_of(int type) {
    return type == TYPE_F64 ? 8 : type == TYPE_F32 ? 4 : 2;
}

/* A processor with no fused instruction would emulate it slowly. */
#if defined(__x86_64__) && defined(__OPENCL_VERSION__) && !defined(__FMA__)
#define FUSED(a, b, c) ((a) * (b) + (c))
#else
#define FUSED(a, b, c) fma(a, b, c)
#endif

#endif

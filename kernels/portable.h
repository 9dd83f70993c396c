/* The words in which OpenCL C, C and CUDA C++ differ. A kernel that keeps to these, and to scalar
 * C, builds as both. Every program starts with this file.
 *
 * No product and sum are fused, except by multiply_add, so that one formula gives the same bits in
 * every kernel. */
#ifndef SL_PORTABLE_H
#define SL_PORTABLE_H

#ifdef __OPENCL_VERSION__

#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#define HAS_F64 1
#else
#define HAS_F64 0
#endif
#pragma OPENCL FP_CONTRACT OFF

/* Some drivers' own has every bit of its fraction set, which rounding to bf16 would carry to -0. */
#undef NAN
#define NAN as_float(0x7fc00000)
#pragma clang diagnostic ignored "-Wconstant-logical-operand" /* variants are made of those */

#if GROUP == 1
/* The hint spares Intel's compiler half of its time, which it would spend vectorising a group. */
#define KERNEL kernel __attribute__((reqd_work_group_size(1, 1, 1), vec_type_hint(float16))) void
#else
#define KERNEL kernel __attribute__((reqd_work_group_size(GROUP, 1, 1))) void
#endif
#define KERNEL_WITHIN(registers) KERNEL /* that may take so many registers a member */
#define INLINE static inline __attribute__((always_inline))
#define NOT_INLINE static __attribute__((noinline))
#define GLOBAL global
#define LOCAL local  /* of a pointer into a group's shared array */
#define SHARED local /* of the array, which a kernel declares */
#define RESTRICT restrict

#define member_id() ((int)get_local_id(0))
#define group_id() ((long)get_group_id(0))
#define group_count() ((long)get_num_groups(0))
#define group_barrier() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#define keep_least atomic_min  /* of an int in global memory and another, atomically */
#define take_ticket atomic_inc /* counts up a group's shared uint, and returns what it was */
#define quick_exp2 exp2        /* of a float; a result below the normal range may be 0 */
#define store_vector_once(to, words) (*(to) = (words)) /* a uint4 that need not stay in cache */

/* Halves pass through private memory: PoCL's vload_half and vstore_half assume alignment. */
INLINE float f16_value(ushort bits) {
    return vload_half(0, (const half *)&bits);
}

INLINE ushort f16_bits(float value) {
    ushort bits;
    vstore_half_rte(value, 0, (half *)&bits);
    return bits;
}

#elif !defined(__cplusplus) /* the host, which compiles some of the kernels' functions as C */

#include <float.h>
#include <math.h>
#include <stddef.h>

typedef unsigned char uchar;
typedef unsigned short ushort;
typedef unsigned int uint;
typedef unsigned long ulong;

#define INLINE static inline __attribute__((always_inline))
#define GLOBAL

typedef union {
    uint bits;
    float value;
} float_bits;

#define as_float(word) ((float_bits){.bits = (word)}.value)
#define as_uint(number) ((float_bits){.value = (number)}.bits)

/* These two have no branches, so that loops over them vectorise. */
INLINE float f16_value(ushort bits) {
    uint exponent = bits & 0x7c00;
    uint normal = ((uint)(bits & 0x7fff) << 13) + (exponent == 0x7c00 ? 0x70000000 : 0x38000000);
    uint subnormal = as_uint((float)(bits & 0x3ff) * 0x1p-24F);
    return as_float((exponent ? normal : subnormal) | (uint)(bits & 0x8000) << 16);
}

INLINE ushort f16_bits(float value) {
    uint bits = as_uint(value), size = bits & 0x7fffffff;
    /* Beside 0.5, an f32 has the spacing of f16's subnormal numbers. */
    uint subnormal = as_uint(as_float(size) + 0.5F) - as_uint(0.5F);
    uint normal = (size - 0x38000000 + 0xfff + (size >> 13 & 1)) >> 13;
    uint rounded = size > 0x7f800000    ? 0x7e00
                   : size >= 0x47800000 ? 0x7c00
                   : size < 0x38800000  ? subnormal
                                        : normal;
    return (ushort)((bits >> 16 & 0x8000) | rounded);
}

#else

typedef unsigned char uchar;
typedef unsigned short ushort;
typedef unsigned int uint;
typedef unsigned long ulong;

#define HAS_F64 1
#define INFINITY __int_as_float(0x7f800000)
#define NAN __int_as_float(0x7fc00000)
#define FLT_MAX 3.402823466e38f
#define DBL_MAX 1.7976931348623157e308
#define LONG_MAX 0x7fffffffffffffffL

#define KERNEL extern "C" __global__ __launch_bounds__(GROUP) void
#define KERNEL_WITHIN(registers) /* a multiprocessor has 65,536 */                                 \
    extern "C" __global__ __launch_bounds__(GROUP, (65536 / (registers) + GROUP - 1) / GROUP) void
#define INLINE static __device__ __forceinline__
#define NOT_INLINE static __device__ __noinline__
#define GLOBAL
#define LOCAL
#define SHARED __shared__
#define RESTRICT __restrict__

#define member_id() ((int)threadIdx.x)
#define group_id() ((long)blockIdx.x)
#define group_count() ((long)gridDim.x)
#define group_barrier() __syncthreads()
#define keep_least atomicMin
#define take_ticket(counter) atomicAdd(counter, 1u)
#define store_vector_once __stcs

#define as_float __uint_as_float
#define as_uint __float_as_uint
#define as_double __longlong_as_double
#define as_long __double_as_longlong

INLINE float f16_value(ushort bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

INLINE ushort f16_bits(float value) {
    ushort bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}

INLINE float quick_exp2(float t) {
    float power;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(t));
    return power;
}

#endif

#if defined(__OPENCL_VERSION__) || defined(__cplusplus)
#define UNROLLED _Pragma("unroll")
#else
#define UNROLLED _Pragma("GCC unroll 16")
#endif
#define ROLLED _Pragma("unroll 1")

/* A kernel is given memory as a buffer and an offset in bytes. On a device that uses the host's
 * memory in place, the buffer may be NULL, and the offset is then an address. */
#ifdef __cplusplus /* an integer would hide from CUDA's compiler that the memory is global */
#define AT(type, buffer, offset) ((type *)((uchar *)(buffer) + (offset)))
#else
#define AT(type, buffer, offset) ((GLOBAL type *)((size_t)(buffer) + (size_t)(offset)))
#endif

INLINE float bf16_value(ushort bits) {
    return as_float((uint)bits << 16);
}

/* Rounds to nearest even. */
INLINE ushort bf16_bits(float value) {
    uint bits = as_uint(value);
    return (ushort)(value != value ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

/* A *pair* is two 16-bit numbers, as neighbours lie in memory. Making one rounds to nearest even.
 * The larger of two pairs is taken on each side, and passes over a NaN. */
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800

INLINE uint bf16_pair(float low, float high) {
    uint pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

INLINE uint f16_pair(float low, float high) {
    uint pair;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

INLINE uint larger_bf16_pair(uint a, uint b) {
    uint pair;
    asm("max.bf16x2 %0, %1, %2;" : "=r"(pair) : "r"(a), "r"(b));
    return pair;
}

INLINE uint larger_f16_pair(uint a, uint b) {
    uint pair;
    asm("max.f16x2 %0, %1, %2;" : "=r"(pair) : "r"(a), "r"(b));
    return pair;
}

#elif defined(__OPENCL_VERSION__) || defined(__cplusplus)

INLINE uint bf16_pair(float low, float high) {
    return (uint)bf16_bits(high) << 16 | bf16_bits(low);
}

INLINE uint f16_pair(float low, float high) {
    return (uint)f16_bits(high) << 16 | f16_bits(low);
}

INLINE uint larger_bf16_pair(uint a, uint b) {
    return bf16_pair(fmax(bf16_value((ushort)a), bf16_value((ushort)b)),
                     fmax(bf16_value((ushort)(a >> 16)), bf16_value((ushort)(b >> 16))));
}

INLINE uint larger_f16_pair(uint a, uint b) {
    return f16_pair(fmax(f16_value((ushort)a), f16_value((ushort)b)),
                    fmax(f16_value((ushort)(a >> 16)), f16_value((ushort)(b >> 16))));
}

#endif

#endif

/* kernels/training/convert.cl for the host: a run of a row at a time, in loops that vectorise. */
#include <string.h>

#include "src/device/matrix.h"

#define INLINE static inline __attribute__((always_inline))
#define EACH_I(count) _Pragma("omp simd") for (int64_t i = 0; i < (count); i++)

#ifdef __x86_64__
#define FOR_EACH_PROCESSOR __attribute__((target_clones("avx2", "default")))
#else
#define FOR_EACH_PROCESSOR
#endif

enum { RUN = 1024 };

INLINE uint32_t bits_of(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

INLINE float float_of(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

INLINE uint16_t round_to_bf16(uint32_t bits) {
    return (bits & 0x7fffffff) > 0x7f800000 ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

INLINE uint16_t round_to_f16(uint32_t bits) {
    uint32_t size = bits & 0x7fffffff;
    /* Beside 0.5, an f32 has the spacing of f16's subnormal numbers. */
    uint32_t subnormal = bits_of(float_of(size) + 0.5F) - bits_of(0.5F);
    uint32_t normal = (size - 0x38000000 + 0xfff + (size >> 13 & 1)) >> 13;
    uint32_t rounded = size > 0x7f800000    ? 0x7e00
                       : size >= 0x47800000 ? 0x7c00
                       : size < 0x38800000  ? subnormal
                                            : normal;
    return (bits >> 16 & 0x8000) | rounded;
}

typedef struct run {
    int type;
    void *data;
    int64_t step;
} run;

INLINE run run_at(const sl_matrix *m, int64_t row, int64_t column) {
    if (!m)
        return (run){TYPE_ABSENT, NULL, 1};
    int64_t at = m->offset + row * m->row_stride + column * m->column_stride;
    return (run){m->type, m->host + at * sl_matrix_element_bytes(m->type), m->column_stride};
}

INLINE void load(float *values, int64_t count, run from, int64_t step, const uint16_t *lower,
                 bool add) {
    const float *singles = from.data;
    const uint16_t *halves = from.data;
#define LOAD(value) EACH_I(count) values[i] = add ? values[i] + (value) : (value)
    if (from.type == TYPE_F32) {
        LOAD(singles[i * step]);
    } else if (from.type == TYPE_BF16) {
        LOAD(float_of((uint32_t)halves[i * step] << 16));
    } else if (from.type == TYPE_F16) {
        LOAD(sl_widen_half(halves[i * step], false));
    } else if (from.type == TYPE_UPPER_HALF && lower) {
        LOAD(float_of((uint32_t)halves[i * step] << 16 | lower[i]));
    } else if (!add) {
        memset(values, 0, count * sizeof *values);
    }
}

INLINE void store(const float *values, int64_t count, run to, int64_t step, uint16_t *lower) {
    float *singles = to.data;
    uint16_t *halves = to.data;
    if (to.type == TYPE_F32) {
        EACH_I(count) singles[i * step] = values[i];
    } else if (to.type == TYPE_BF16) {
        EACH_I(count) halves[i * step] = round_to_bf16(bits_of(values[i]));
    } else if (to.type == TYPE_F16) {
        EACH_I(count) halves[i * step] = round_to_f16(bits_of(values[i]));
    } else if (to.type == TYPE_UPPER_HALF && lower) {
        EACH_I(count) {
            halves[i * step] = bits_of(values[i]) >> 16;
            lower[i] = bits_of(values[i]);
        }
    }
}

INLINE void convert_run(int64_t count, run from, run plus, run to, uint16_t *lower, bool packed) {
    if (packed && to.type == TYPE_F32 && plus.type == TYPE_ABSENT) {
        load(to.data, count, from, 1, NULL, false);
        return;
    }
    if (packed && to.type == TYPE_F32 && plus.type == TYPE_F32 && plus.data == to.data) {
        load(to.data, count, from, 1, NULL, true);
        return;
    }
    float values[RUN];
    load(values, count, from, packed ? 1 : from.step, NULL, false);
    load(values, count, plus, packed ? 1 : plus.step, lower, true);
    store(values, count, to, packed ? 1 : to.step, lower);
}

FOR_EACH_PROCESSOR static void convert_rows(sl_conversion c) {
    for (int64_t row = 0; row < c.to->rows; row++)
        for (int64_t column = 0; column < c.to->columns; column += RUN) {
            int64_t count = sl_min(RUN, c.to->columns - column);
            run from = run_at(c.from, row, column), plus = run_at(c.plus, row, column);
            run to = run_at(c.to, row, column);
            uint16_t *lower = run_at(c.lower_half, row, column).data;
            if (from.step == 1 && plus.step == 1 && to.step == 1)
                convert_run(count, from, plus, to, lower, true);
            else
                convert_run(count, from, plus, to, lower, false);
        }
}

void sl_convert_on_host(sl_conversion conversion) {
    convert_rows(conversion);
}

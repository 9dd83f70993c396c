#include "files/numbers.h"

#include <math.h>
#include <string.h>
#include <strings.h>

static const struct {
    const char *name;
    DLDataType type;
} types[] = {
    {"f16", {kDLFloat, 16, 1}}, {"bf16", {kDLBfloat, 16, 1}}, {"f32", {kDLFloat, 32, 1}},
    {"f64", {kDLFloat, 64, 1}}, {"i8", {kDLInt, 8, 1}},       {"i16", {kDLInt, 16, 1}},
    {"i32", {kDLInt, 32, 1}},   {"i64", {kDLInt, 64, 1}},     {"u8", {kDLUInt, 8, 1}},
    {"u16", {kDLUInt, 16, 1}},  {"u32", {kDLUInt, 32, 1}},    {"u64", {kDLUInt, 64, 1}},
};

const char *type_name(DLDataType type) {
    for (size_t i = 0; i < sizeof types / sizeof *types; i++)
        if (type_equal(types[i].type, type))
            return types[i].name;
    return NULL;
}

bool type_from_name(const char *name, DLDataType *type) {
    for (size_t i = 0; i < sizeof types / sizeof *types; i++)
        if (strcasecmp(types[i].name, name) == 0) {
            *type = types[i].type;
            return true;
        }
    return false;
}

union element {
    uint8_t u8;
    uint16_t u16;
    uint32_t u32;
    uint64_t u64;
    float f32;
    double f64;
};

/* Each size is spelled out, so that each copy is one instruction. */
static union element load(DLDataType type, const char *array, int64_t index) {
    union element element = {.u64 = 0};
    if (type.bits == 8)
        memcpy(&element, array + index, 1);
    else if (type.bits == 16)
        memcpy(&element, array + 2 * index, 2);
    else if (type.bits == 32)
        memcpy(&element, array + 4 * index, 4);
    else
        memcpy(&element, array + 8 * index, 8);
    return element;
}

/* Moved into a float's fields, an f16 is too small by 2^112, subnormal or not. */
static float from_f16(uint16_t half) {
    union element x = {.u32 = (half & 0x7fffU) << 13};
    if ((half & 0x7c00) == 0x7c00)
        x.u32 |= 0x7f800000;
    x.f32 *= 0x1p112F;
    x.u32 |= (half & 0x8000U) << 16;
    return x.f32;
}

static uint32_t shift_to_nearest_even(uint32_t bits, int shift) {
    return (bits + (1U << (shift - 1)) - 1 + ((bits >> shift) & 1)) >> shift;
}

static uint16_t to_f16(float value) {
    union element x = {.f32 = fabsf(value)};
    uint16_t sign = signbit(value) ? 0x8000 : 0;
    if (isnan(value))
        return 0x7e00;
    if (x.f32 >= 0x1p16F)
        return sign | 0x7c00;
    if (x.f32 < 0x1p-14F)
        return sign | lrintf(x.f32 * 0x1p24F);
    return sign | shift_to_nearest_even(x.u32 - (112U << 23), 13);
}

static uint16_t to_bf16(float value) {
    return isnan(value) ? 0x7fc0 : shift_to_nearest_even((union element){.f32 = value}.u32, 16);
}

double load_float(DLDataType type, const void *array, int64_t index) {
    union element x = load(type, array, index);
    if (type.code == kDLBfloat)
        return (union element){.u32 = (uint32_t)x.u16 << 16}.f32;
    return type.bits == 16 ? from_f16(x.u16) : type.bits == 32 ? x.f32 : x.f64;
}

int64_t load_integer(DLDataType type, const void *array, int64_t index) {
    union element x = load(type, array, index);
    bool is_signed = type.code == kDLInt;
    switch (type.bits) {
    case 8:
        return is_signed ? (int8_t)x.u8 : (int64_t)x.u8;
    case 16:
        return is_signed ? (int16_t)x.u16 : (int64_t)x.u16;
    case 32:
        return is_signed ? (int32_t)x.u32 : (int64_t)x.u32;
    default:
        return is_signed || x.u64 <= INT64_MAX ? (int64_t)x.u64 : INT64_MAX;
    }
}

void store_float(DLDataType type, void *array, int64_t index, float value) {
    if (type.bits == 16)
        ((uint16_t *)array)[index] = type.code == kDLBfloat ? to_bf16(value) : to_f16(value);
    else if (type.bits == 32)
        ((float *)array)[index] = value;
    else
        ((double *)array)[index] = value;
}

void swap_bytes(void *array, int64_t count, size_t element_size) {
    uint16_t *u16 = array;
    uint32_t *u32 = array;
    uint64_t *u64 = array;
    if (element_size == 2)
        for (int64_t i = 0; i < count; i++)
            u16[i] = __builtin_bswap16(u16[i]);
    else if (element_size == 4)
        for (int64_t i = 0; i < count; i++)
            u32[i] = __builtin_bswap32(u32[i]);
    else if (element_size == 8)
        for (int64_t i = 0; i < count; i++)
            u64[i] = __builtin_bswap64(u64[i]);
}

#include "numbers.h"

#include <math.h>
#include <stdint.h>
#include <string.h>

typedef struct float_format {
    int fraction_bits;
    int max_exponent;
} float_format;

static float_format short_format(DLDataType type) {
    return type.code == kDLBfloat ? (float_format){7, 127} : (float_format){10, 15};
}

static float_format format_of(DLDataType type) {
    if (type.bits == 16)
        return short_format(type);
    return type.bits == 32 ? (float_format){23, 127} : (float_format){52, 1023};
}

double ulp(DLDataType type, double value) {
    float_format format = format_of(type);
    int exponent = isfinite(value) ? ilogb(value) : 0;
    int least = 1 - format.max_exponent;
    return ldexp(1, (exponent > least ? exponent : least) - format.fraction_bits);
}

double round_to(DLDataType type, double value) {
    if (type.bits == 64)
        return value;
    double unit = ulp(type, value);
    double rounded = rint(value / unit) * unit;
    bool overflows = fabs(rounded) >= ldexp(2, format_of(type).max_exponent);
    return overflows ? copysign(INFINITY, value) : rounded;
}

/* A 16-bit float's magnitude counts units: a binade is 2^fraction_bits of them. */
static uint16_t encode_short(DLDataType type, double value) {
    float_format format = short_format(type);
    int sign = signbit(value) ? 0x8000 : 0;
    int infinity = (2 * format.max_exponent + 1) << format.fraction_bits;
    value = fabs(round_to(type, value));
    if (!isfinite(value))
        return isnan(value) ? 0x7fff : sign | infinity;
    double unit = ulp(type, value);
    int binade = ilogb(unit) + format.fraction_bits + format.max_exponent - 1;
    return sign | ((binade << format.fraction_bits) + (int)(value / unit));
}

static double decode_short(DLDataType type, uint16_t bits) {
    float_format format = short_format(type);
    int exponent = (bits & 0x7fff) >> format.fraction_bits;
    int fraction = bits & ((1 << format.fraction_bits) - 1);
    double magnitude =
        ldexp(exponent ? fraction + (1 << format.fraction_bits) : fraction,
              (exponent ? exponent : 1) - format.max_exponent - format.fraction_bits);
    if (exponent == 2 * format.max_exponent + 1)
        magnitude = fraction ? NAN : INFINITY;
    return bits & 0x8000 ? -magnitude : magnitude;
}

static bool is_integer(DLDataType type) {
    return type.code == kDLInt || type.code == kDLUInt;
}

/* Integers are copied by their low bytes, which assumes a little-endian host. */
void store_number(DLDataType type, void *element, double value) {
    if (is_integer(type))
        memcpy(element, &(int64_t){(int64_t)value}, type.bits / 8);
    else if (type.bits == 16)
        *(uint16_t *)element = encode_short(type, value);
    else if (type.bits == 32)
        *(float *)element = (float)value;
    else
        *(double *)element = value;
}

double load_number(DLDataType type, const void *element) {
    if (is_integer(type)) {
        bool negative = type.code == kDLInt && ((const int8_t *)element)[type.bits / 8 - 1] < 0;
        int64_t value = negative ? -1 : 0;
        memcpy(&value, element, type.bits / 8);
        return (double)value;
    }
    if (type.bits == 16)
        return decode_short(type, *(const uint16_t *)element);
    return type.bits == 32 ? *(const float *)element : *(const double *)element;
}

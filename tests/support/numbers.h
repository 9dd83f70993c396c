/* The storage types, converted to and from double without the library's help. */
#ifndef TESTS_NUMBERS_H
#define TESTS_NUMBERS_H

#include <stdbool.h>

#include <dlpack/dlpack.h>

#define F16 ((DLDataType){kDLFloat, 16, 1})
#define BF16 ((DLDataType){kDLBfloat, 16, 1})
#define F32 ((DLDataType){kDLFloat, 32, 1})
#define F64 ((DLDataType){kDLFloat, 64, 1})
#define I32 ((DLDataType){kDLInt, 32, 1})
#define I64 ((DLDataType){kDLInt, 64, 1})

/* One unit in the last place of a float type, at `value`. */
double ulp(DLDataType type, double value);
/* The nearest value of a float type, ties to even. */
double round_to(DLDataType type, double value);

/* Integers pass through a double, which is exact up to 2^53. */
void store_number(DLDataType type, void *element, double value);
double load_number(DLDataType type, const void *element);

#endif

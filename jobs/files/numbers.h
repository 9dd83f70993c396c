/* Element types, and single elements of any type in this machine's byte order. */
#ifndef JOBS_FILES_NUMBERS_H
#define JOBS_FILES_NUMBERS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <dlpack/dlpack.h>

#define TYPE_F16 ((DLDataType){kDLFloat, 16, 1})
#define TYPE_BF16 ((DLDataType){kDLBfloat, 16, 1})
#define TYPE_F32 ((DLDataType){kDLFloat, 32, 1})
#define TYPE_F64 ((DLDataType){kDLFloat, 64, 1})
#define TYPE_I64 ((DLDataType){kDLInt, 64, 1})

static inline size_t type_size(DLDataType type) {
    return type.bits / 8;
}

static inline bool type_equal(DLDataType a, DLDataType b) {
    return a.code == b.code && a.bits == b.bits;
}

static inline bool type_is_float(DLDataType type) {
    return type.code == kDLFloat || type.code == kDLBfloat;
}

/* f16, bf16, f32, f64, i8 to i64 and u8 to u64. Any other type has no name: NULL. */
const char *type_name(DLDataType type);
/* Ignores case. */
bool type_from_name(const char *name, DLDataType *type);

/* Element `index` of an array, which need not be aligned. */
double load_float(DLDataType type, const void *array, int64_t index);
/* A u64 past the range of int64_t gives INT64_MAX. */
int64_t load_integer(DLDataType type, const void *array, int64_t index);
/* Rounds to nearest even. */
void store_float(DLDataType type, void *array, int64_t index, float value);

void swap_bytes(void *array, int64_t count, size_t element_size);

/* A packed tensor in host memory. It points to `shape`. */
static inline DLTensor host_tensor(void *data, DLDataType type, int ndim, int64_t *shape) {
    return (DLTensor){
        .data = data, .device = {kDLCPU, 0}, .ndim = ndim, .dtype = type, .shape = shape};
}

#endif

/* A plugin for Oclgrind that counts the bytes that kernels load and store. */
#ifndef TESTS_METER_H
#define TESTS_METER_H

#include <stddef.h>

/* The plugin exports one of these, as `meter`. */
typedef struct traffic {
    size_t buffer_bytes; /* only buffers of this size are watched */
    size_t loaded, stored;
    size_t narrow; /* of those two, in accesses of under 16 bytes */
} traffic;

#endif

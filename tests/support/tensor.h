/* Tensors for tests: any layout, in host or device memory, with every byte around and between
 * their elements watched. They are scratch memory. */
#ifndef TESTS_TENSOR_H
#define TESTS_TENSOR_H

#include "memory.h"
#include "numbers.h"
#include "random.h"

enum { MOST_AXES = 6, NO_AXIS = -1 };

typedef struct dimensions {
    int ndim;
    int64_t length[MOST_AXES];
    /* An element is named by its column, along this axis, and its row, over all the others. */
    int column_axis;
} dimensions;

/* All zeros: packed, in host memory. */
typedef struct layout {
    rng *random;             /* draws the order of the axes, gaps, steps, directions and offset */
    bool contiguous_columns; /* keeps the column axis of a drawn layout at stride 1 */
    const int64_t *strides;  /* used in place of drawn ones */
    cl_command_queue queue;  /* puts the tensor on the device */
} layout;

typedef struct tensor {
    DLTensor dl;
    int64_t rows, columns;
    /* The rest is private. */
    int64_t shape[MOST_AXES], strides[MOST_AXES];
    int64_t *row_offset, column_step; /* in bytes */
    size_t size;
    unsigned char *bytes, *before;
    cl_command_queue queue;
    cl_mem buffer;
} tensor;

/* Every byte starts as 0xff, which is NaN in each float type. */
tensor *tensor_new(DLDataType type, dimensions dims, layout how);
/* From rows x columns values in row-major order. NULL values give a NULL tensor. */
tensor *tensor_from(DLDataType type, dimensions dims, layout how, const double *values);
/* NULL for NULL. */
DLTensor *dl(tensor *t);

void *tensor_element(const tensor *t, int64_t row, int64_t column);
void tensor_set(tensor *t, int64_t row, int64_t column, double value);
double tensor_get(const tensor *t, int64_t row, int64_t column);

/* These go around a call of the library, for every live tensor: they note its bytes, and move
 * them to and from the device. */
void tensors_before_call(void);
void tensors_after_call(void);
/* Since tensors_before_call, no byte changed but the elements of `outputs`, which may hold NULL. */
void expect_only_written(tensor *const *outputs, size_t count);

/* Folds in the elements' bits. Accepts NULL. */
uint64_t tensor_digest(uint64_t digest, const tensor *t);

#endif

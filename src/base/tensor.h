/* A caller's tensor, checked and put into one form. */
#ifndef SL_TENSOR_H
#define SL_TENSOR_H

#include "src/device/device.h"

enum { SL_MOST_AXES = 32 };

typedef struct sl_tensor {
    const char *name; /* for messages; NULL: the caller gave no such tensor */
    DLDataType type;
    int64_t element_bytes;
    int axes;
    int64_t shape[SL_MOST_AXES];
    int64_t strides[SL_MOST_AXES]; /* in elements; 0 on an axis of length 1 */
    int64_t elements;
    /* Element [0, 0, ...] is at `host`, or else `offset` bytes into `memory`. */
    char *host;
    cl_mem memory;
    int64_t offset;
    /* The tensor spans the bytes [low, high) from that element. */
    int64_t low, high;
    /* For overlap: the memory's root buffer (NULL on the host), and that element's place in it. */
    cl_mem root;
    int64_t address;
} sl_tensor;

/* A NULL `given` leaves a tensor with no name. */
bool sl_tensor_read(const sl_device *device, const DLTensor *given, const char *name,
                    sl_tensor *tensor, sl_error *error);

/* A tensor like `model`, packed in row-major order at the start of `host` or else of `memory`. */
sl_tensor sl_tensor_packed(const sl_tensor *model, void *host, cl_mem memory);

bool sl_tensor_is_float(const sl_tensor *tensor); /* f32, bf16, f16 or f64 */
bool sl_tensor_is_integer(const sl_tensor *tensor);
bool sl_same_type(const sl_tensor *a, const sl_tensor *b);
bool sl_same_shape(const sl_tensor *a, const sl_tensor *b);

/* The same elements at the same indices. */
bool sl_same_view(const sl_tensor *a, const sl_tensor *b);

/* False only if the two surely share no byte. */
bool sl_may_overlap(const sl_tensor *a, const sl_tensor *b);

/* An output's elements must be distinct. */
bool sl_tensor_check_writable(const sl_tensor *tensor, sl_error *error);

/* "[2, 3]", for messages. */
typedef struct sl_shape_text {
    char text[96];
} sl_shape_text;

sl_shape_text sl_shape_of(const sl_tensor *tensor);

#endif

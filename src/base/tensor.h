/* A caller's tensor, checked and put into one form. */
#ifndef SL_TENSOR_H
#define SL_TENSOR_H

#include "src/base/basics.h"

enum { SL_MOST_AXES = 32 };

/* No memory is this large, and sums of a few such numbers cannot overflow. */
#define SL_MOST_BYTES (INT64_C(1) << 56)

/* A device's memory: a cl_mem, or a CUDA address. */
typedef struct sl_memory *sl_memory;

/* So many bytes into a device's memory. With no memory, the offset is an address on the host, which
 * kernels can use if the device shares the host's memory. */
typedef struct sl_place {
    sl_memory memory;
    int64_t offset;
} sl_place;

static inline sl_place sl_host_place(const void *host) {
    return (sl_place){NULL, (int64_t)(intptr_t)host};
}

/* Of a place on the host. */
static inline void *sl_place_address(sl_place place) {
    return (void *)(intptr_t)place.offset; /* NOLINT(performance-no-int-to-ptr) */
}

static inline sl_place sl_place_after(sl_place place, int64_t bytes) {
    return (sl_place){place.memory, place.offset + bytes};
}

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
    sl_memory memory;
    int64_t offset;
    /* The tensor spans the bytes [low, high) from that element. */
    int64_t low, high;
    /* For overlap: the address space (NULL on the host), and that element's place in it. */
    const void *root;
    int64_t address;
} sl_tensor;

/* Fills in all but the memory of a tensor that is all zeros. */
bool sl_tensor_read_layout(const DLTensor *given, const char *name, sl_tensor *tensor,
                           sl_error *error);

/* Of element [0, 0, ...]. It is all zeros for a tensor that is absent or empty. */
static inline sl_place sl_tensor_place(const sl_tensor *view) {
    return view->memory ? (sl_place){view->memory, view->offset} : sl_host_place(view->host);
}

/* A tensor like `model`, packed in row-major order at the start of `host` or else of `memory`. */
sl_tensor sl_tensor_packed(const sl_tensor *model, void *host, sl_memory memory);
sl_tensor sl_tensor_packed_at(const sl_tensor *model, sl_place place);

/* A run along the first axis of a tensor that is not empty. It keeps the whole tensor's span. */
sl_tensor sl_tensor_rows(const sl_tensor *whole, int64_t first, int64_t count);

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

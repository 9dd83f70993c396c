#include "src/device/products/blas.h"

bool sl_blas_open(sl_blas *blas, sl_device *device, bool on_host, sl_error *error) {
    if (blas->calls)
        return true;
    bool is_cuda = device->tensor_device.device_type == kDLCUDA;
    blas->calls = on_host ? &sl_onednn : is_cuda ? &sl_cublas : &sl_clblast;
    blas->device = device;
    if (blas->calls->open(blas, error))
        return true;
    sl_blas_close(blas);
    return false;
}

void sl_blas_close(sl_blas *blas) {
    if (blas->calls)
        blas->calls->close(blas);
    sl_buffer_free(&blas->spare);
    *blas = (sl_blas){0};
}

bool sl_can_multiply(const sl_algebra *algebra, const sl_matrix *matrix) {
    const sl_blas_calls *calls = algebra->blas->calls;
    int64_t leading = sl_blas_layout_of(matrix).leading;
    int64_t last = matrix->place.offset / sl_matrix_element_bytes(matrix->type) +
                   (matrix->rows - 1) * matrix->row_stride +
                   (matrix->columns - 1) * matrix->column_stride;
    /* A library on the device takes no address on the host, even where a kernel does. */
    return leading && leading <= calls->most_stride && last <= calls->most_index &&
           (algebra->on_host || matrix->place.memory);
}

void sl_multiply(const sl_algebra *algebra, sl_product product) {
    if (sl_blas_layout_of(&product.c).transposed)
        product = (sl_product){sl_transposed(product.b), sl_transposed(product.a),
                               sl_transposed(product.c), product.add, product.allows_tf32};
    if (!sl_algebra_failed(algebra))
        algebra->blas->calls->multiply(algebra->blas, &product, algebra->error);
}

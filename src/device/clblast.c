/* Products in the device's queue. */
#include <clblast_c.h>

#include "src/device/blas.h"
#include "src/device/opencl/pocl.h"

static CLBlastTranspose order_of(sl_blas_layout layout) {
    return layout.transposed ? CLBlastTransposeYes : CLBlastTransposeNo;
}

static bool enqueue(sl_multiplier *multiplier, const sl_product *product, sl_error *error) {
    sl_device *device = multiplier->device;
    const sl_matrix *a = &product->a, *b = &product->b, *c = &product->c;
    sl_blas_layout of_a = sl_blas_layout_of(a), of_b = sl_blas_layout_of(b);
    cl_command_queue queue = sl_opencl_queue(device);
    size_t c_leading = sl_blas_layout_of(c).leading, spare_bytes = 0;
    CLBlastStatusCode code =
        CLBlastSGemmTempBufferSize(CLBlastLayoutRowMajor, order_of(of_a), order_of(of_b), c->rows,
                                   c->columns, a->columns, a->offset, of_a.leading, b->offset,
                                   of_b.leading, c->offset, c_leading, &queue, &spare_bytes);
    if (!sl_opencl_ok(code, "planning a matrix product in CLBlast", error) ||
        !sl_buffer_reserve(device, &multiplier->spare, spare_bytes, false, error))
        return false;
    code = CLBlastSgemmWithTempBuffer(CLBlastLayoutRowMajor, order_of(of_a), order_of(of_b),
                                      c->rows, c->columns, a->columns, 1, (cl_mem)a->memory,
                                      a->offset, of_a.leading, (cl_mem)b->memory, b->offset,
                                      of_b.leading, product->add, (cl_mem)c->memory, c->offset,
                                      c_leading, &queue, NULL, (cl_mem)multiplier->spare.memory);
    return sl_opencl_ok(code, "a matrix product in CLBlast", error);
}

/* Any product may build a kernel, which PoCL finishes only as it runs. */
bool sl_clblast_multiply(sl_multiplier *multiplier, const sl_product *product, sl_error *error) {
    sl_device *device = multiplier->device;
    sl_build_guard guard = {0};
    sl_pocl_begin_build(device, 0, &guard);
    bool ok = enqueue(multiplier, product, error) &&
              (!device->is_pocl || sl_device_finish(device, error));
    sl_pocl_end_build(device, &guard);
    return ok;
}

/* CLBlast's cache of programs would keep the OpenCL context alive. */
void sl_clblast_close(sl_multiplier *multiplier) {
    if (multiplier->spare.memory)
        CLBlastClearCache();
    sl_buffer_free(&multiplier->spare);
}

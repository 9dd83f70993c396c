/* Products in an OpenCL queue, by CLBlast. */
#include <dlfcn.h>
#include <stdlib.h>

#include <clblast_c.h>

#include "src/device/opencl/pocl.h"
#include "src/device/products/blas.h"

#define LIBRARY "libclblast.so.1"
#define FUNCTIONS(F)                                                                               \
    F(CLBlastClearCache) F(CLBlastSGemmTempBufferSize) F(CLBlastSgemmWithTempBuffer)

enum { KNOWN_FORMS = 64 };

typedef struct clblast {
    FUNCTIONS(SL_FUNCTION_MEMBER)
    /* Hashes of the latest forms of product, whose kernels are surely built. */
    uint64_t forms[KNOWN_FORMS];
    int64_t forms_seen;
} clblast;

typedef struct operand {
    size_t order, offset, leading;
} operand;

/* All that CLBlast chooses its kernels by. */
typedef struct form {
    size_t m, n, k;
    operand a, b, c;
} form;

static operand operand_of(const sl_matrix *matrix) {
    sl_blas_layout layout = sl_blas_layout_of(matrix);
    return (operand){layout.transposed ? CLBlastTransposeYes : CLBlastTransposeNo,
                     matrix->place.offset / sizeof(float), layout.leading};
}

static bool enqueue(sl_blas *blas, const sl_product *product, form f, sl_error *error) {
    const clblast *library = blas->handle;
    cl_command_queue queue = sl_opencl_queue(blas->device);
    size_t spare_bytes = 0;
    CLBlastStatusCode code = library->CLBlastSGemmTempBufferSize(
        CLBlastLayoutRowMajor, f.a.order, f.b.order, f.m, f.n, f.k, f.a.offset, f.a.leading,
        f.b.offset, f.b.leading, f.c.offset, f.c.leading, &queue, &spare_bytes);
    if (!sl_opencl_ok(code, "planning a matrix product in CLBlast", error) ||
        !sl_buffer_reserve(blas->device, &blas->spare, spare_bytes, false, error))
        return false;
    code = library->CLBlastSgemmWithTempBuffer(
        CLBlastLayoutRowMajor, f.a.order, f.b.order, f.m, f.n, f.k, 1,
        (cl_mem)product->a.place.memory, f.a.offset, f.a.leading, (cl_mem)product->b.place.memory,
        f.b.offset, f.b.leading, product->add, (cl_mem)product->c.place.memory, f.c.offset,
        f.c.leading, &queue, NULL, (cl_mem)blas->spare.memory);
    return sl_opencl_ok(code, "a matrix product in CLBlast", error);
}

static bool is_new(clblast *library, form f) {
    uint64_t hash = sl_hash(0, &f, sizeof f);
    for (int i = 0; i < KNOWN_FORMS; i++)
        if (library->forms[i] == hash)
            return false;
    library->forms[library->forms_seen++ % KNOWN_FORMS] = hash;
    return true;
}

/* A new form of product may build a kernel, which PoCL finishes only as it runs. */
static void multiply(sl_blas *blas, const sl_product *product, sl_error *error) {
    sl_device *device = blas->device;
    form f = {product->c.rows,         product->c.columns,      product->a.columns,
              operand_of(&product->a), operand_of(&product->b), operand_of(&product->c)};
    if (!device->is_pocl || !is_new(blas->handle, f)) {
        enqueue(blas, product, f, error);
        return;
    }
    sl_build_guard guard = {0};
    sl_pocl_begin_build(device, 0, &guard);
    if (enqueue(blas, product, f, error))
        sl_device_finish(device, error);
    sl_pocl_end_build(device, &guard);
}

static bool open_library(sl_blas *blas, sl_error *error) {
    static const char *const names[] = {FUNCTIONS(SL_FUNCTION_NAME) NULL};
    void *library = dlopen(LIBRARY, RTLD_NOW);
    if (!library)
        return sl_fail(
            error, SHARDLOSS_DEVICE_ERROR,
            "the fused output layer needs CLBlast (Debian's libclblast1) on this device: "
            "%s",
            dlerror());
    blas->handle = calloc(1, sizeof(clblast));
    return blas->handle
               ? sl_find_functions(library, LIBRARY, names, blas->handle, error)
               : sl_fail(error, SHARDLOSS_OUT_OF_MEMORY, "cannot allocate host memory for CLBlast");
}

/* CLBlast's cache of programs would keep the OpenCL context alive. */
static void close_library(sl_blas *blas) {
    const clblast *library = blas->handle;
    if (blas->spare.memory)
        library->CLBlastClearCache();
    free(blas->handle);
}

/* Its kernels index with an int. */
const sl_blas_calls sl_clblast = {open_library, close_library, multiply, INT32_MAX - 1, INT32_MAX};

/* Products on the host, by oneDNN's matmul primitive.
 *
 * A process may hold another oneDNN, such as PyTorch's, so every function is taken from the one
 * library whose header this was built with. Each product keeps to its own thread, so no OpenMP pool
 * is started or woken. */
#include <dlfcn.h>
#include <stdlib.h>

#include <oneapi/dnnl/dnnl.h>

#include "src/base/library.h"
#include "src/device/products/blas.h"

/* clang-format off */
#if DNNL_VERSION_MAJOR == 2
#define LIBRARY "libdnnl.so.2"
#define DESCRIBING(F) \
    F(dnnl_matmul_desc_init) F(dnnl_memory_desc_init_by_strides) F(dnnl_primitive_desc_create)
#else
#define LIBRARY "libdnnl.so.3"
#define DESCRIBING(F) \
    F(dnnl_matmul_primitive_desc_create) F(dnnl_memory_desc_create_with_strides) \
    F(dnnl_memory_desc_destroy)
#endif

#define FUNCTIONS(F) \
    DESCRIBING(F) F(dnnl_engine_create) F(dnnl_engine_destroy) F(dnnl_get_effective_cpu_isa) \
    F(dnnl_memory_create) F(dnnl_memory_destroy) F(dnnl_post_ops_append_sum) \
    F(dnnl_post_ops_create) F(dnnl_post_ops_destroy) F(dnnl_primitive_attr_create) \
    F(dnnl_primitive_attr_destroy) F(dnnl_primitive_attr_set_post_ops) F(dnnl_primitive_create) \
    F(dnnl_primitive_desc_destroy) F(dnnl_primitive_destroy) F(dnnl_primitive_execute) \
    F(dnnl_stream_create) F(dnnl_stream_destroy) F(dnnl_stream_wait)
/* clang-format on */

typedef struct onednn {
    FUNCTIONS(SL_FUNCTION_MEMBER)
    int (*omp_get_max_threads)(void); /* NULL if the library uses no OpenMP */
    void (*omp_set_num_threads)(int);
    dnnl_engine_t engine;
    dnnl_primitive_attr_t adding; /* makes a product add to its output */
} onednn;

enum { A, B, C, OPERANDS };

/* What one product creates. */
typedef struct plan {
    dnnl_memory_desc_t layouts[OPERANDS];
    dnnl_exec_arg_t operands[OPERANDS];
    dnnl_primitive_desc_t description;
    dnnl_primitive_t primitive;
    dnnl_stream_t stream;
} plan;

static bool succeeded(dnnl_status_t status, sl_error *error) {
    if (status == dnnl_out_of_memory)
        return sl_fail(error, SHARDLOSS_OUT_OF_MEMORY, "a matrix product ran out of memory");
    return status == dnnl_success || sl_fail(error, SHARDLOSS_DEVICE_ERROR,
                                             "a matrix product failed (oneDNN status %d)", status);
}

#if DNNL_VERSION_MAJOR == 2
#define SUM_ARGUMENTS 1
#define describe_layout dnnl_memory_desc_init_by_strides
#define LAYOUT(plan, operand) (&(plan)->layouts[operand])

static dnnl_status_t describe_product(const onednn *d, plan *p, const_dnnl_primitive_attr_t how) {
    dnnl_matmul_desc_t product;
    dnnl_status_t status =
        d->dnnl_matmul_desc_init(&product, LAYOUT(p, A), LAYOUT(p, B), NULL, LAYOUT(p, C));
    return status ? status
                  : d->dnnl_primitive_desc_create(&p->description, &product, how, d->engine, NULL);
}
#else
#define SUM_ARGUMENTS 1, 0, dnnl_data_type_undef
#define describe_layout dnnl_memory_desc_create_with_strides
#define LAYOUT(plan, operand) ((plan)->layouts[operand])

static dnnl_status_t describe_product(const onednn *d, plan *p, const_dnnl_primitive_attr_t how) {
    return d->dnnl_matmul_primitive_desc_create(&p->description, d->engine, LAYOUT(p, A),
                                                LAYOUT(p, B), NULL, LAYOUT(p, C), how);
}
#endif

static bool add_operand(const onednn *d, plan *p, int operand, const sl_matrix *m,
                        sl_error *error) {
    static const int roles[] = {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST};
    sl_blas_layout layout = sl_blas_layout_of(m);
    dnnl_dims_t lengths = {m->rows, m->columns}, strides = {1, 1};
    strides[layout.transposed] = layout.leading;
    dnnl_data_type_t type = m->type == MATRIX_F32 ? dnnl_f32 : dnnl_bf16;
    p->operands[operand].arg = roles[operand];
    return succeeded(d->describe_layout(&p->layouts[operand], 2, lengths, type, strides), error) &&
           succeeded(d->dnnl_memory_create(&p->operands[operand].memory, LAYOUT(p, operand),
                                           d->engine, sl_place_address(m->place)),
                     error);
}

static void destroy_plan(const onednn *d, plan *p) {
    d->dnnl_stream_destroy(p->stream);
    d->dnnl_primitive_destroy(p->primitive);
    d->dnnl_primitive_desc_destroy(p->description);
    for (int i = 0; i < OPERANDS; i++) {
        d->dnnl_memory_destroy(p->operands[i].memory);
#if DNNL_VERSION_MAJOR != 2
        d->dnnl_memory_desc_destroy(p->layouts[i]);
#endif
    }
}

/* oneDNN caches primitives, so making one for each product costs microseconds. */
static void multiply(sl_blas *blas, const sl_product *product, sl_error *error) {
    const onednn *d = blas->handle;
    /* The count is the calling thread's own. */
    int threads = d->omp_get_max_threads ? d->omp_get_max_threads() : 1;
    if (threads > 1)
        d->omp_set_num_threads(1);
    plan p = {0};
    if (add_operand(d, &p, A, &product->a, error) && add_operand(d, &p, B, &product->b, error) &&
        add_operand(d, &p, C, &product->c, error) &&
        succeeded(describe_product(d, &p, product->add ? d->adding : NULL), error) &&
        succeeded(d->dnnl_primitive_create(&p.primitive, p.description), error) &&
        succeeded(d->dnnl_stream_create(&p.stream, d->engine, dnnl_stream_default_flags), error) &&
        succeeded(d->dnnl_primitive_execute(p.primitive, p.stream, OPERANDS, p.operands), error))
        succeeded(d->dnnl_stream_wait(p.stream), error);
    destroy_plan(d, &p);
    if (threads > 1)
        d->omp_set_num_threads(threads);
}

static bool make_adding(onednn *d, sl_error *error) {
    dnnl_post_ops_t sum = NULL;
    bool ok = succeeded(d->dnnl_post_ops_create(&sum), error) &&
              succeeded(d->dnnl_post_ops_append_sum(sum, SUM_ARGUMENTS), error) &&
              succeeded(d->dnnl_primitive_attr_create(&d->adding), error) &&
              succeeded(d->dnnl_primitive_attr_set_post_ops(d->adding, sum), error);
    d->dnnl_post_ops_destroy(sum);
    return ok;
}

/* As the dynamic linker binds the library's own calls: to the process's runtime, if it has one. */
static void *openmp_function(void *library, const char *name) {
    void *function = dlsym(RTLD_DEFAULT, name);
    return function ? function : dlsym(library, name);
}

static bool open_library(sl_blas *blas, sl_error *error) {
    static const char *const names[] = {FUNCTIONS(SL_FUNCTION_NAME) NULL};
    void *library = dlopen(LIBRARY, RTLD_NOW);
    if (!library)
        return sl_fail(error, SHARDLOSS_DEVICE_ERROR,
                       "the fused output layer needs oneDNN (Debian's libdnnl-dev) on a CPU: %s",
                       dlerror());
    onednn *d = blas->handle = calloc(1, sizeof *d);
    if (!d)
        return succeeded(dnnl_out_of_memory, error);
    if (!sl_find_functions(library, LIBRARY, names, d, error))
        return false;
    *(void **)&d->omp_get_max_threads = openmp_function(library, "omp_get_max_threads");
    *(void **)&d->omp_set_num_threads = openmp_function(library, "omp_set_num_threads");
    /* Without these instructions, oneDNN's bf16 is missing, or slower than its f32. */
    const unsigned bf16 = dnnl_cpu_isa_avx512_core_bf16;
    blas->has_bf16 = (d->dnnl_get_effective_cpu_isa() & bf16) == bf16;
    return succeeded(d->dnnl_engine_create(&d->engine, dnnl_cpu, 0), error) &&
           make_adding(d, error);
}

static void close_library(sl_blas *blas) {
    onednn *d = blas->handle;
    if (d && d->engine) {
        d->dnnl_primitive_attr_destroy(d->adding);
        d->dnnl_engine_destroy(d->engine);
    }
    free(d);
}

const sl_blas_calls sl_onednn = {open_library, close_library, multiply, INT64_MAX, INT32_MAX};

/* Products on the host.
 *
 * A process may hold another oneDNN, such as PyTorch's, and the dynamic linker may bind these calls
 * to either. So only the plain gemm functions are used: they are the same in every version, and
 * share no objects. Each call is kept to its own thread, so no OpenMP pool is started or woken. */
#include <dlfcn.h>

#include <oneapi/dnnl/dnnl.h>

#include "src/device/blas.h"

/* Without these instructions, oneDNN's bf16 is missing, or slower than its f32. */
static bool cpu_multiplies_bf16(void) {
#ifdef __x86_64__
    return __builtin_cpu_supports("avx512bf16");
#else
    return false;
#endif
}

void sl_onednn_open(sl_multiplier *multiplier) {
    /* The runtime that oneDNN itself is bound to, if it uses OpenMP. */
    *(void **)&multiplier->get_omp_threads = dlsym(RTLD_DEFAULT, "omp_get_max_threads");
    *(void **)&multiplier->set_omp_threads = dlsym(RTLD_DEFAULT, "omp_set_num_threads");
    /* oneDNN exports this one, but has no header for it. */
    *(void **)&multiplier->gemm_bf16 = dlsym(RTLD_DEFAULT, "dnnl_gemm_bf16bf16f32");
    /* So it is tried first: [1 2] * [1 2; 4 8] = [9 18]. */
    const uint16_t powers[] = {0x3f80, 0x4000, 0x4080, 0x4100};
    float c[2] = {0};
    multiplier->has_bf16 =
        multiplier->gemm_bf16 && cpu_multiplies_bf16() &&
        multiplier->gemm_bf16('N', 'N', 1, 2, 2, 1, powers, 2, powers, 2, 0, c, 2) == 0 &&
        c[0] == 9 && c[1] == 18;
}

static void *first_element(const sl_matrix *matrix) {
    return matrix->host + matrix->offset * sl_matrix_element_bytes(matrix->type);
}

bool sl_onednn_multiply(const sl_multiplier *multiplier, const sl_product *product,
                        sl_error *error) {
    const sl_matrix *a = &product->a, *b = &product->b, *c = &product->c;
    sl_blas_layout of_a = sl_blas_layout_of(a), of_b = sl_blas_layout_of(b);
    char a_order = of_a.transposed ? 'T' : 'N', b_order = of_b.transposed ? 'T' : 'N';
    int64_t c_leading = sl_blas_layout_of(c).leading;
    /* The count is the calling thread's own. */
    int threads = multiplier->get_omp_threads ? multiplier->get_omp_threads() : 1;
    if (threads > 1)
        multiplier->set_omp_threads(1);
    int status =
        a->type == TYPE_F32
            ? (int)dnnl_sgemm(a_order, b_order, c->rows, c->columns, a->columns, 1,
                              first_element(a), of_a.leading, first_element(b), of_b.leading,
                              product->add, first_element(c), c_leading)
            : multiplier->gemm_bf16(a_order, b_order, c->rows, c->columns, a->columns, 1,
                                    first_element(a), of_a.leading, first_element(b), of_b.leading,
                                    product->add, first_element(c), c_leading);
    if (threads > 1)
        multiplier->set_omp_threads(threads);
    if (status == dnnl_out_of_memory)
        return sl_fail(error, SHARDLOSS_OUT_OF_MEMORY, "a matrix product ran out of memory");
    return status == dnnl_success || sl_fail(error, SHARDLOSS_DEVICE_ERROR,
                                             "a matrix product failed (oneDNN status %d)", status);
}

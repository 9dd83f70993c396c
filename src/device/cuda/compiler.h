/* Compiling with NVRTC. */
#ifndef SL_CUDA_COMPILER_H
#define SL_CUDA_COMPILER_H

#include "src/device/cuda/cuda.h"

typedef struct sl_target {
    int architecture; /* 90 for sm_90 */
    bool is_ptx;      /* NVRTC does not know the GPU, so the driver finishes the work */
    int compiler[2];  /* NVRTC's version */
} sl_target;

/* Loads NVRTC, and finds what it should make for a GPU of that architecture. */
bool sl_choose_target(int architecture, sl_target *target, sl_error *error);

/* Leaves a cubin or PTX in the first `bytes` of `image`. `name` is for messages. */
bool sl_compile(const sl_target *target, const char *name, sl_source source, sl_scratch *image,
                size_t *bytes, sl_error *error);

/* A hash of all that sl_compile's result depends on. */
uint64_t sl_compile_hash(uint64_t seed, const sl_target *target, sl_source source);

#endif

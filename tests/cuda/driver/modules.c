/* The stand-in's modules and launches.
 *
 * It also accepts what the real NVRTC makes, if that suits the architecture. Such kernels do
 * nothing, like those of a broken GPU. */
#include <dlfcn.h>
#include <elf.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "driver.h"

enum { MOST_PARAMETER_BYTES = 4096, MOST_SHARED_BYTES = 48 << 10, MOST_FUNCTIONS = 32 };

struct CUfunc_st {
    CUmodule module;
    const kernel_entry *entry;
};

/* An unloaded module stays, so that its use is noticed. */
struct CUmod_st {
    CUcontext context;
    void *library;
    int file;
    bool is_unloaded;
    struct CUfunc_st functions[MOST_FUNCTIONS];
    int count;
};

typedef struct launch {
    CUfunction function;
    unsigned blocks, threads;
    size_t offsets[MOST_PARAMETERS];
    _Alignas(16) char values[MOST_PARAMETER_BYTES];
} launch;

static CUresult check_real_image(const void *image) {
    static const char word[] = ".target sm_";
    int architecture = setting("STANDIN_ARCHITECTURE", 90);
    if (memcmp(image, ELFMAG, SELFMAG) == 0) {
        const Elf64_Ehdr *header = image;
        int made_for =
            (int)(header->e_flags >> (header->e_ident[EI_ABIVERSION] < 8 ? 0 : 8) & 0xff);
        return made_for == architecture ? CUDA_SUCCESS : CUDA_ERROR_NO_BINARY_FOR_GPU;
    }
    const char *target = strstr(image, word);
    return target && strtol(target + strlen(word), NULL, 10) <= architecture
               ? CUDA_SUCCESS
               : CUDA_ERROR_INVALID_IMAGE;
}

static void load(CUmodule module, const image_header *header) {
    char path[64];
    module->file = memfd_create("module", MFD_CLOEXEC);
    (void)snprintf(path, sizeof path, "/proc/%d/fd/%d", getpid(), module->file);
    if (write(module->file, header + 1, header->bytes) != (ssize_t)header->bytes ||
        !(module->library = dlopen(path, RTLD_NOW)))
        misuse("a damaged image is loaded");
}

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    NEEDS_CONTEXT;
    REFUSE_UNLESS(may_call_unsafely(), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    bool is_own = strcmp(image, IMAGE_MAGIC) == 0;
    CUresult code = is_own ? CUDA_SUCCESS : check_real_image(image);
    if (code != CUDA_SUCCESS)
        return code;
    *module = zeroed(sizeof **module);
    (*module)->context = current;
    if (is_own)
        load(*module, image);
    return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule module) {
    NEEDS_CONTEXT;
    REFUSE_UNLESS(module->context == current && !module->is_unloaded, CUDA_ERROR_INVALID_HANDLE);
    module->is_unloaded = true;
    if (module->library) {
        dlclose(module->library);
        close(module->file);
    }
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    NEEDS_CONTEXT;
    char symbol[128];
    (void)snprintf(symbol, sizeof symbol, "entry_%s", name);
    const kernel_entry *entry = module->library ? dlsym(module->library, symbol) : NULL;
    REFUSE_UNLESS((entry || !module->library) && module->count < MOST_FUNCTIONS,
                  CUDA_ERROR_NOT_FOUND);
    *(*function = &module->functions[module->count++]) = (struct CUfunc_st){module, entry};
    return CUDA_SUCCESS;
}

static void run_launch(void *argument) {
    launch *l = argument;
    if (l->function->module->is_unloaded)
        misuse("a module is unloaded under a launch that is still queued");
    const kernel_entry *entry = l->function->entry;
    void *parameters[MOST_PARAMETERS];
    for (unsigned i = 0; i < entry->count; i++)
        parameters[i] = l->values + l->offsets[i];
    run_grid(entry, l->blocks, l->threads, parameters);
}

static bool take_parameters(CUcontext context, launch *l, void **parameters) {
    const kernel_entry *entry = l->function->entry;
    for (size_t i = 0, used = 0; i < entry->count; i++) {
        size_t bytes = entry->parameters[i].bytes;
        if (used + bytes > sizeof l->values)
            return false;
        void *value = memcpy(l->values + used, parameters[i], bytes);
        l->offsets[i] = used;
        used += (bytes + 7) / 8 * 8;
        if (!entry->parameters[i].is_pointer)
            continue;
        CUdeviceptr address = *(CUdeviceptr *)value;
        if (address && !is_allocated(context, address, 0))
            misuse("a kernel is given a pointer that is not to its GPU's memory");
        *(void **)value = address ? standin_reach(address) : NULL;
    }
    return true;
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void **parameters, void **extra) {
    NEEDS_CONTEXT;
    REFUSE_UNLESS(function->module->context == current && !function->module->is_unloaded,
                  CUDA_ERROR_INVALID_HANDLE);
    if (grid_y != 1 || grid_z != 1 || block_y != 1 || block_z != 1 || shared_bytes || extra)
        misuse("only launches on one axis, with static shared memory, are implemented");
    REFUSE_UNLESS(grid_x >= 1 && grid_x <= INT32_MAX && block_x >= 1 && block_x <= MOST_THREADS,
                  CUDA_ERROR_INVALID_VALUE);
    counts.launches++;
    const kernel_entry *entry = function->entry;
    if (!entry)
        return CUDA_SUCCESS;
    launch l = {.function = function, .blocks = grid_x, .threads = block_x};
    REFUSE_UNLESS(block_x <= entry->most_threads &&
                      entry->shared_end - entry->shared_start <= MOST_SHARED_BYTES &&
                      take_parameters(current, &l, parameters),
                  CUDA_ERROR_INVALID_VALUE);
    return enqueue(current, stream, run_launch, &l, sizeof l);
}

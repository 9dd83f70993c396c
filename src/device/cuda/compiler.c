#include "src/device/cuda/compiler.h"

#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_ARCHITECTURES = 256, MOST_OPTIONS = 64 };

/* Products and sums stay apart, as portable.h promises. */
static const char common_options[] = "--std=c++17 --fmad=false -default-device";

static struct { SL_NVRTC_FUNCTIONS(SL_FUNCTION_MEMBER) } nvrtc;
static bool is_loaded;

/* NVRTC opens this library by its name alone, which fails where they lie in a Python wheel. */
static void load_builtins(void) {
    Dl_info found;
    int major = 0, minor = 0;
    nvrtc.nvrtcVersion(&major, &minor);
    const char *slash =
        dladdr((void *)nvrtc.nvrtcVersion, &found) ? strrchr(found.dli_fname, '/') : NULL;
    if (!slash)
        return;
    char path[PATH_MAX];
    (void)snprintf(path, sizeof path, "%.*s/libnvrtc-builtins.so.%d.%d",
                   (int)(slash - found.dli_fname), found.dli_fname, major, minor);
    dlopen(path, RTLD_NOW);
}

/* A driver cannot load what a later generation of NVRTC makes. */
static bool load(sl_error *error) {
    static const char *const names[] = {SL_NVRTC_FUNCTIONS(SL_FUNCTION_NAME) NULL};
    static const char *const libraries[] = {"libnvrtc.so.13", "libnvrtc.so.12", NULL};
    const char *const *usable = libraries + (sl_cuda_generation() < 13);
    void *library = sl_cuda_open_library(usable);
    if (!library)
        return sl_fail(error, SHARDLOSS_DEVICE_ERROR,
                       "CUDA needs NVRTC, and %s did not load. It comes with the CUDA toolkit and "
                       "with PyTorch's CUDA wheels: set CUDA_HOME or LD_LIBRARY_PATH",
                       *usable);
    if (!sl_find_functions(library, "libnvrtc", names, &nvrtc, error))
        return false;
    load_builtins();
    return true;
}

/* A failure is not kept: the program may yet load NVRTC itself. */
static bool load_once(sl_error *error) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    bool ok = is_loaded = is_loaded || load(error);
    pthread_mutex_unlock(&lock);
    return ok;
}

bool sl_choose_target(int architecture, sl_target *target, sl_error *error) {
    int known[MOST_ARCHITECTURES], count = 0;
    *target = (sl_target){0};
    if (!load_once(error))
        return false;
    nvrtc.nvrtcVersion(&target->compiler[0], &target->compiler[1]);
    if (nvrtc.nvrtcGetNumSupportedArchs(&count) || count > MOST_ARCHITECTURES ||
        nvrtc.nvrtcGetSupportedArchs(known))
        count = 0;
    for (int i = 0; i < count; i++)
        if (known[i] <= architecture && known[i] > target->architecture)
            target->architecture = known[i];
    target->is_ptx = target->architecture != architecture;
    return target->architecture ||
           sl_fail(error, SHARDLOSS_DEVICE_ERROR, "this GPU (sm_%d) is too old for NVRTC %d.%d",
                   architecture, target->compiler[0], target->compiler[1]);
}

uint64_t sl_compile_hash(uint64_t seed, const sl_target *target, sl_source source) {
    const int numbers[] = {target->architecture, target->is_ptx, target->compiler[0],
                           target->compiler[1]};
    seed = sl_hash(seed, numbers, sizeof numbers);
    seed = sl_hash(seed, common_options, sizeof common_options);
    seed = sl_hash(seed, source.options, strlen(source.options));
    return sl_hash(seed, source.text, strlen(source.text));
}

static unsigned run_compiler(nvrtcProgram program, const sl_target *target, const char *given) {
    char line[sizeof common_options + strlen(given) + sizeof " --gpu-architecture=compute_1000 "];
    (void)snprintf(line, sizeof line, "%s --gpu-architecture=%s_%d %s", common_options,
                   target->is_ptx ? "compute" : "sm", target->architecture, given);
    const char *options[MOST_OPTIONS];
    int count = 0;
    char *rest = NULL;
    for (char *word = strtok_r(line, " ", &rest); word && count < MOST_OPTIONS;
         word = strtok_r(NULL, " ", &rest))
        options[count++] = word;
    return nvrtc.nvrtcCompileProgram(program, count, options);
}

static bool build_failed(nvrtcProgram program, const char *name, unsigned code, sl_error *error) {
    size_t bytes = 0;
    if (program)
        nvrtc.nvrtcGetProgramLogSize(program, &bytes);
    char *log = calloc(bytes + 1, 1);
    if (log && program)
        nvrtc.nvrtcGetProgramLog(program, log);
    sl_report_build(name, nvrtc.nvrtcGetErrorString(code), log, error);
    free(log);
    return false;
}

bool sl_compile(const sl_target *target, const char *name, sl_source source, sl_scratch *image,
                size_t *bytes, sl_error *error) {
    nvrtcProgram program = NULL;
    unsigned code = nvrtc.nvrtcCreateProgram(&program, source.text, "shardloss.cu", 0, NULL, NULL);
    if (code == NVRTC_SUCCESS)
        code = run_compiler(program, target, source.options);
    if (code == NVRTC_SUCCESS)
        code = (target->is_ptx ? nvrtc.nvrtcGetPTXSize : nvrtc.nvrtcGetCUBINSize)(program, bytes);
    bool ok = code == NVRTC_SUCCESS && sl_scratch_reserve(image, *bytes, error);
    if (ok)
        code = (target->is_ptx ? nvrtc.nvrtcGetPTX : nvrtc.nvrtcGetCUBIN)(program, image->data);
    if (code != NVRTC_SUCCESS)
        ok = build_failed(program, name, code, error);
    if (program)
        nvrtc.nvrtcDestroyProgram(&program);
    return ok;
}

/* The stand-in's NVRTC. Its cubins are shared objects, which compile.py makes. */
#include <fcntl.h>
#include <limits.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/cuda/image.h"
#include "tests/cuda/nvrtc/embedded.h"
#include "tests/cuda/standin.h"

typedef struct contents {
    char *data;
    size_t bytes;
} contents;

struct _nvrtcProgram { /* NOLINT(bugprone-reserved-identifier,cert-*) */
    char *source;
    contents log, module;
};

/* The version follows the stand-in's own text, so that no cache keeps an outdated image. */
unsigned nvrtcVersion(int *major, int *minor) {
    const char *const texts[] = {image_h, builtins_hpp, compile_py};
    unsigned hash = 0;
    for (size_t i = 0; i < sizeof texts / sizeof *texts; i++)
        for (const char *at = texts[i]; *at; at++)
            hash = hash * 31 + (unsigned char)*at;
    *major = 13;
    *minor = (int)(1000 + hash % 1000000000);
    return NVRTC_SUCCESS;
}

const char *nvrtcGetErrorString(unsigned code) {
    return code ? "NVRTC_ERROR_COMPILATION" : "NVRTC_SUCCESS";
}

unsigned nvrtcGetNumSupportedArchs(int *count) {
    *count = 1;
    return NVRTC_SUCCESS;
}

unsigned nvrtcGetSupportedArchs(int *architectures) {
    *architectures = 90;
    return NVRTC_SUCCESS;
}

unsigned nvrtcCreateProgram(nvrtcProgram *program, const char *source, const char *name,
                            int header_count, const char *const *headers,
                            const char *const *header_names) {
    (void)name, (void)header_count, (void)headers, (void)header_names;
    if (!(*program = calloc(1, sizeof **program)) || !((*program)->source = strdup(source)))
        abort();
    return NVRTC_SUCCESS;
}

unsigned nvrtcDestroyProgram(nvrtcProgram *program) {
    free((*program)->source);
    free((*program)->log.data);
    free((*program)->module.data);
    free(*program);
    *program = NULL;
    return NVRTC_SUCCESS;
}

static void put(int folder, const char *name, const char *const *lines, int count) {
    int file = openat(folder, name, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    for (int i = 0; i < count; i++)
        dprintf(file, "%s\n", lines[i]);
    close(file);
}

/* Reads a file and removes it. */
static contents take(int folder, const char *name) {
    int file = openat(folder, name, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return (contents){0};
    size_t bytes = (size_t)lseek(file, 0, SEEK_END);
    char *data = calloc(bytes + 1, 1);
    if (!data || pread(file, data, bytes, 0) != (ssize_t)bytes)
        abort();
    close(file);
    unlinkat(folder, name, 0);
    return (contents){data, bytes};
}

unsigned nvrtcCompileProgram(nvrtcProgram program, int count, const char *const *options) {
    char path[] = "/tmp/standin-XXXXXX";
    int folder = mkdtemp(path) ? open(path, O_DIRECTORY | O_CLOEXEC) : -1;
    put(folder, "source.cu", (const char *[]){program->source}, 1);
    put(folder, "builtins.hpp", (const char *[]){image_h, builtins_hpp}, 2);
    put(folder, "options", options, count);
    char *const command[] = {
        "sh", "-c", "python3 -I -c \"$1\" \"$0\" >\"$0/log\" 2>&1", path, (char *)compile_py, NULL};
    pid_t child = 0;
    if (posix_spawnp(&child, *command, NULL, NULL, command, environ) == 0)
        waitpid(child, NULL, 0);
    program->log = take(folder, "log");
    program->module = take(folder, "module.so");
    unlinkat(folder, "source.cu", 0);
    unlinkat(folder, "builtins.hpp", 0);
    unlinkat(folder, "options", 0);
    close(folder);
    rmdir(path);
    return program->module.bytes ? NVRTC_SUCCESS : NVRTC_ERROR_COMPILATION;
}

unsigned nvrtcGetProgramLogSize(nvrtcProgram program, size_t *bytes) {
    *bytes = program->log.bytes + 1;
    return NVRTC_SUCCESS;
}

unsigned nvrtcGetProgramLog(nvrtcProgram program, char *log) {
    memcpy(log, program->log.data ? program->log.data : "", program->log.bytes + 1);
    return NVRTC_SUCCESS;
}

unsigned nvrtcGetCUBINSize(nvrtcProgram program, size_t *bytes) {
    *bytes = sizeof(image_header) + program->module.bytes;
    return NVRTC_SUCCESS;
}

unsigned nvrtcGetCUBIN(nvrtcProgram program, char *image) {
    image_header header = {IMAGE_MAGIC, program->module.bytes};
    memcpy(mempcpy(image, &header, sizeof header), program->module.data, header.bytes);
    return NVRTC_SUCCESS;
}

unsigned nvrtcGetPTXSize(nvrtcProgram program, size_t *bytes) {
    return nvrtcGetCUBINSize(program, bytes);
}

unsigned nvrtcGetPTX(nvrtcProgram program, char *image) {
    return nvrtcGetCUBIN(program, image);
}

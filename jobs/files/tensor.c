#include "files/tensor.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "files/npy.h"
#include "files/safetensors.h"

const char *tensor_split_spec(const char *spec, char *path) {
    static const char mark[] = ".safetensors:";
    const char *name = strstr(spec, mark);
    name = name ? name + strlen(mark) : NULL;
    snprintf(path, PATH_MAX, "%.*s", (int)(name ? (size_t)(name - 1 - spec) : strlen(spec)), spec);
    return name;
}

static bool starts_with(const char *bytes, const char *prefix) {
    return strncmp(bytes, prefix, strlen(prefix)) == 0;
}

/* What people pass by mistake. */
static const char *guess_format(const char *start) {
    if (starts_with(start, "PK\3\4"))
        return ": it is a zip archive, as numpy.savez and torch.save write";
    if (starts_with(start, "\x1f\x8b"))
        return ": it is compressed with gzip";
    if (starts_with(start, "version https://"))
        return ": it is a Git LFS pointer";
    return "";
}

bool tensor_read_header(struct tensor_file *tensor, const char *name, json_t **metadata,
                        struct failure *failure) {
    const struct file *file = &tensor->file;
    char start[24] = "";
    if (file->size == 0)
        return REFUSE(failure, "%s: the file is empty", file->name);
    if (!file_read(file, start, file->size < 16 ? file->size : 16, 0, failure))
        return false;
    if (starts_with(start, NPY_MAGIC) && !name)
        return npy_read_header(file, &tensor->layout, failure);
    /* safetensors has no magic, but a length and then a JSON object. */
    const char *guess = guess_format(start);
    if (!*guess && (start[8] == '{' || strstr(file->name, ".safetensors")) &&
        !starts_with(start, NPY_MAGIC))
        return safetensors_read_header(file, name, &tensor->layout, metadata, failure);
    return REFUSE(failure, "%s: not a %ssafetensors file%s", file->name, name ? "" : ".npy or ",
                  guess);
}

bool tensor_open_named(struct tensor_file *tensor, const char *spec, const char *name,
                       json_t **metadata, struct failure *failure) {
    char path[PATH_MAX];
    tensor_split_spec(spec, path);
    /* Without O_NONBLOCK, opening a pipe would wait for a writer. */
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return file_error(spec, "open", failure);
    *tensor = (struct tensor_file){.file = {.name = spec, .fd = fd}};
    struct stat status;
    if (fstat(fd, &status) != 0)
        return file_error(spec, "open", failure);
    if (!S_ISREG(status.st_mode))
        return REFUSE(failure, "%s: it is %s, not a file", spec,
                      S_ISDIR(status.st_mode) ? "a directory" : "a pipe or a device");
    tensor->file.size = status.st_size;
    return tensor_read_header(tensor, name, metadata, failure);
}

bool tensor_open(struct tensor_file *tensor, const char *spec, struct failure *failure) {
    char path[PATH_MAX];
    return tensor_open_named(tensor, spec, tensor_split_spec(spec, path), NULL, failure);
}

static bool identify(const char *spec, struct stat *status) {
    char path[PATH_MAX];
    tensor_split_spec(spec, path);
    return stat(path, status) == 0;
}

bool tensor_spare(const char *input, const char *output, struct failure *failure) {
    struct stat in, out;
    bool same = input && output && identify(input, &in) && identify(output, &out) &&
                in.st_dev == out.st_dev && in.st_ino == out.st_ino;
    return !same || REFUSE(failure, "%s: saving this would replace the input %s", output, input);
}

void tensor_close(struct tensor_file *tensor) {
    if (tensor_is_open(tensor))
        close(tensor->file.fd);
    tensor->file.name = NULL;
}

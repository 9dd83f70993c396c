/* An open file, and reads and writes that finish or say why not. */
#ifndef JOBS_FILES_FILE_H
#define JOBS_FILES_FILE_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "files/failure.h"

struct file {
    const char *name; /* for messages */
    int fd;
    int64_t size;
    /* Its space is reserved and all its writers share one page cache, so it is safe to write
     * through a mapping. */
    bool mappable;
    /* Other processes, maybe on other hosts, write other bytes of it. */
    bool shared;
};

bool file_read(const struct file *file, void *bytes, size_t size, int64_t offset,
               struct failure *failure);
bool file_write(const struct file *file, const void *bytes, size_t size, int64_t offset,
                struct failure *failure);

/* Sets the failure from errno, and returns false. A path that the user got wrong is bad input. */
bool file_error(const char *name, const char *action, struct failure *failure);

static inline bool ends_with(const char *name, const char *end) {
    return strlen(name) >= strlen(end) && strcmp(name + strlen(name) - strlen(end), end) == 0;
}

#endif

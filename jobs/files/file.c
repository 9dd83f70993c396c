#include "files/file.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

bool file_error(const char *name, const char *action, struct failure *failure) {
    bool wrong_path = errno == ENOENT || errno == ENOTDIR || errno == EISDIR || errno == EACCES ||
                      errno == ENAMETOOLONG || errno == ELOOP || errno == EROFS;
    failure_set(failure, wrong_path ? EXIT_BAD_INPUT : 1, "%s: cannot %s: %s", name, action,
                strerror(errno));
    return false;
}

bool file_read(const struct file *file, void *bytes, size_t size, int64_t offset,
               struct failure *failure) {
    for (size_t done = 0; done < size;) {
        ssize_t moved = pread(file->fd, (char *)bytes + done, size - done, offset + done);
        if (moved == 0)
            return REFUSE(failure, "%s: the file is cut short", file->name);
        if (moved < 0 && errno != EINTR)
            return file_error(file->name, "read", failure);
        done += moved > 0 ? moved : 0;
    }
    return true;
}

bool file_write(const struct file *file, const void *bytes, size_t size, int64_t offset,
                struct failure *failure) {
    for (size_t done = 0; done < size;) {
        ssize_t moved = pwrite(file->fd, (const char *)bytes + done, size - done, offset + done);
        if (moved < 0 && errno != EINTR)
            return file_error(file->name, "write", failure);
        done += moved > 0 ? moved : 0;
    }
    return true;
}

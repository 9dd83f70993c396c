#include "files/file.h"

#include <errno.h>
#include <fcntl.h>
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

static bool write_all(const struct file *file, const void *bytes, size_t size, int64_t offset,
                      struct failure *failure) {
    for (size_t done = 0; done < size;) {
        ssize_t moved = pwrite(file->fd, (const char *)bytes + done, size - done, offset + done);
        if (moved < 0 && errno != EINTR)
            return file_error(file->name, "write", failure);
        done += moved > 0 ? moved : 0;
    }
    return true;
}

/* Cluster file systems that keep their hosts' caches coherent may have no locks, and need none. */
static bool set_lock(const struct file *file, short type, size_t size, int64_t offset,
                     struct failure *failure) {
    struct flock range = {.l_type = type, .l_whence = SEEK_SET, .l_start = offset, .l_len = size};
    int result;
    do
        result = fcntl(file->fd, F_SETLKW, &range);
    while (result != 0 && errno == EINTR);
    return result == 0 || errno == ENOSYS || errno == EOPNOTSUPP ||
           file_error(file->name, "lock a part of it", failure);
}

/* Linux's NFS client sends a write as whole pages from its cache, which would undo what another
 * host wrote beside it. Under a lock on a range it sends only those bytes. Writers' ranges never
 * overlap, so none waits for another. */
bool file_write(const struct file *file, const void *bytes, size_t size, int64_t offset,
                struct failure *failure) {
    if (!file->shared || size == 0)
        return write_all(file, bytes, size, offset, failure);
    if (!set_lock(file, F_WRLCK, size, offset, failure))
        return false;
    bool ok = write_all(file, bytes, size, offset, failure);
    return set_lock(file, F_UNLCK, size, offset, failure) && ok;
}

/* Preloaded, it makes each process treat outputs as one host's NFS client would, at its worst:
 *   - there are no files without a name;
 *   - a write goes out as whole pages of a stale cache, unless a lock on a range covers it;
 *   - a lock on a folder is not seen by other hosts.
 * LOCKS=ignored makes locks on ranges do nothing, and LOCKS=refused makes them fail. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))

enum { PAGE = 4096 };

static struct flock held;

static bool is_output(int fd) {
    char link[64], path[4096] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    return readlink(link, path, sizeof path - 1) > 0 && strstr(path, "/.shardloss-partial-");
}

static bool locks_are(const char *state) {
    const char *setting = getenv("LOCKS");
    return setting && strcmp(setting, state) == 0;
}

int open(const char *file, int oflag, ...) {
    if ((oflag & O_TMPFILE) == O_TMPFILE) {
        errno = EOPNOTSUPP;
        return -1;
    }
    va_list arguments;
    va_start(arguments, oflag);
    int mode = oflag & O_CREAT ? va_arg(arguments, int) : 0;
    va_end(arguments);
    return REAL(open)(file, oflag, mode);
}

int fcntl(int fd, int cmd, ...) {
    va_list arguments;
    va_start(arguments, cmd);
    struct flock *range = va_arg(arguments, struct flock *);
    va_end(arguments);
    if (cmd == F_SETLKW && is_output(fd)) {
        errno = ENOLCK;
        if (locks_are("refused"))
            return -1;
        if (!locks_are("ignored"))
            held = *range;
    }
    return REAL(fcntl)(fd, cmd, range);
}

int flock(int fd, int operation) {
    struct stat status;
    return fstat(fd, &status) == 0 && S_ISDIR(status.st_mode) ? 0 : REAL(flock)(fd, operation);
}

ssize_t pwrite(int fd, const void *buf, size_t n, off_t offset) {
    static const char stale[PAGE];
    off_t end = offset + (off_t)n;
    bool locked =
        held.l_type == F_WRLCK && held.l_start <= offset && end <= held.l_start + held.l_len;
    struct stat status;
    if (!locked && is_output(fd) && fstat(fd, &status) == 0) {
        off_t after = (PAGE - end % PAGE) % PAGE, left = status.st_size - end;
        REAL(pwrite)(fd, stale, offset % PAGE, offset - offset % PAGE);
        REAL(pwrite)(fd, stale, after < left ? after : left, end);
    }
    return REAL(pwrite)(fd, buf, n, offset);
}

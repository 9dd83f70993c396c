#include "files/draft.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

static char hidden_names[MAX_DRAFTS][PATH_MAX];
static atomic_int hidden_count;

void drafts_discard(void) {
    for (int i = 0; i < hidden_count; i++)
        unlink(hidden_names[i]);
    hidden_count = 0;
}

void drafts_discard_and_die(int signal_number) {
    drafts_discard();
    signal(signal_number, SIG_DFL);
    raise(signal_number);
}

static void remember(const struct draft *draft) {
    for (int i = 0; i < hidden_count; i++)
        if (strcmp(hidden_names[i], draft->hidden) == 0)
            return;
    memcpy(hidden_names[hidden_count], draft->hidden, PATH_MAX);
    hidden_count++;
    static const int signals[] = {SIGTERM, SIGINT, SIGHUP};
    for (size_t i = 0; i < sizeof signals / sizeof *signals; i++) {
        struct sigaction old;
        if (sigaction(signals[i], NULL, &old) == 0 && old.sa_handler == SIG_DFL)
            sigaction(signals[i], &(struct sigaction){.sa_handler = drafts_discard_and_die}, NULL);
    }
}

static int open_directory(const char *path, int flags) {
    char directory[PATH_MAX];
    snprintf(directory, sizeof directory, "%.*s/", (int)(strrchr(path, '/') - path), path);
    return open(directory, flags | O_CLOEXEC, 0666);
}

/* A full disk shows now, and not after the work is done. */
static bool reserve(struct draft *draft, const struct file *file, struct failure *failure) {
    int result;
    do
        result = fallocate(file->fd, 0, 0, file->size);
    while (result != 0 && errno == EINTR);
    draft->reserved = result == 0;
    return draft->reserved || (errno == EOPNOTSUPP && ftruncate(file->fd, file->size) == 0) ||
           file_error(file->name, "write", failure);
}

bool draft_create(struct draft *draft, const char *path, struct file *file,
                  struct failure *failure) {
    *draft = (struct draft){.pid = getpid()};
    gethostname(draft->host, sizeof draft->host - 1);
    uint64_t unique = draft->pid;
    (void)!getrandom(&unique, sizeof unique, 0);
    snprintf(draft->hidden, sizeof draft->hidden, "%.*s/" DRAFT_PREFIX "%016" PRIx64,
             (int)(strrchr(path, '/') - path), path, unique);
    remember(draft);

    file->fd = open_directory(path, O_TMPFILE | O_RDWR);
    draft->named = file->fd < 0;
    if (draft->named)
        file->fd = open(draft->hidden, O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, 0666);
    struct stat mine, old;
    if (file->fd < 0 || fstat(file->fd, &mine) != 0)
        return file_error(file->name, "create", failure);
    draft->fd = file->fd;
    draft->device = mine.st_dev;
    draft->inode = mine.st_ino;
    /* A private file stays private. The other writers need the owner's rights. */
    if (stat(path, &old) == 0)
        fchmod(file->fd, (old.st_mode & 0777) | S_IRUSR | S_IWUSR);
    return reserve(draft, file, failure);
}

struct proc_path {
    char text[64];
};

static struct proc_path proc_path(const struct draft *draft) {
    struct proc_path path;
    snprintf(path.text, sizeof path.text, "/proc/%d/fd/%d", draft->pid, draft->fd);
    return path;
}

int draft_join(const struct draft *draft) {
    remember(draft);
    if (draft->named)
        return open(draft->hidden, O_RDWR | O_CLOEXEC);
    char host[sizeof draft->host] = "";
    gethostname(host, sizeof host - 1);
    struct stat status;
    bool same_file = strcmp(host, draft->host) == 0 && stat(proc_path(draft).text, &status) == 0 &&
                     status.st_dev == draft->device && status.st_ino == draft->inode;
    return same_file ? open(proc_path(draft).text, O_RDWR | O_CLOEXEC) : -1;
}

static bool link_as(const struct file *file, const char *path) {
    char self[64];
    snprintf(self, sizeof self, "/proc/self/fd/%d", file->fd);
    return linkat(AT_FDCWD, self, AT_FDCWD, path, AT_SYMLINK_FOLLOW) == 0;
}

bool draft_name(struct draft *draft, const struct file *file, struct failure *failure) {
    draft->named = draft->named || link_as(file, draft->hidden);
    return draft->named || file_error(file->name, "create", failure);
}

bool draft_publish(struct draft *draft, const char *path, const struct file *file, bool durable,
                   struct failure *failure) {
    /* A link cannot replace a file, so that takes the hidden name for an instant. */
    if (draft->named || !link_as(file, path)) {
        if (!draft_name(draft, file, failure))
            return false;
        if (rename(draft->hidden, path) != 0)
            return file_error(file->name, "replace", failure);
    }
    int directory = durable ? open_directory(path, O_RDONLY) : -1;
    if (directory >= 0) {
        fsync(directory);
        close(directory);
    }
    return true;
}

#include "train/folder.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "files/draft.h"

/* Any failure shows when the lock is created. */
static void make_folders(const char *folder) {
    char path[PATH_MAX];
    for (int length = 1; length < PATH_MAX && folder[length - 1]; length++)
        if (folder[length] == '/' || folder[length] == '\0') {
            snprintf(path, sizeof path, "%.*s", length, folder);
            mkdir(path, 0777);
        }
}

/* A run on several hosts leaves its draft if all its ranks are killed at once. */
static void remove_drafts(const char *folder) {
    DIR *entries = opendir(folder);
    for (struct dirent *entry; entries && (entry = readdir(entries));)
        if (strncmp(entry->d_name, DRAFT_PREFIX, strlen(DRAFT_PREFIX)) == 0)
            unlinkat(dirfd(entries), entry->d_name, 0);
    if (entries)
        closedir(entries);
}

/* A run that ends removes the file, and a lock on a removed file would keep nobody out. */
static bool is_still_at(int fd, const char *path) {
    struct stat opened, named;
    return fstat(fd, &opened) == 0 && stat(path, &named) == 0 && opened.st_ino == named.st_ino;
}

/* The lock is on a file, since NFS tells other hosts nothing of one on a folder. */
bool folder_take(struct folder *folder, const char *path, struct failure *failure) {
    make_folders(path);
    snprintf(folder->lock_path, PATH_MAX, "%s/.shardloss-lock", path);
    folder->lock = open(folder->lock_path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (folder->lock < 0)
        return file_error(path, "use it as a folder", failure);
    /* Some cluster file systems have no locks, which is another error. */
    folder->taken = (flock(folder->lock, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) &&
                    is_still_at(folder->lock, folder->lock_path);
    if (!folder->taken) {
        close(folder->lock);
        return REFUSE(failure, "%s: another run is using this folder", path);
    }
    remove_drafts(path);
    return true;
}

void folder_release(struct folder *folder) {
    if (folder->taken) {
        unlink(folder->lock_path);
        close(folder->lock);
    }
    folder->taken = false;
}

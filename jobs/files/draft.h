/* A file that several processes write, and that appears at its path whole or not at all.
 *
 * Where it can, a draft has no name until it is complete, so nothing is left of it however its
 * writers end; those on the same host reach it through /proc. Writers on several hosts, and file
 * systems without such files, need a hidden name, which any writer that ends early removes. */
#ifndef JOBS_FILES_DRAFT_H
#define JOBS_FILES_DRAFT_H

#include <limits.h>
#include <sys/types.h>

#include "files/file.h"

enum { MAX_DRAFTS = 16 };

/* The start of every hidden name. */
#define DRAFT_PREFIX ".shardloss-partial-"

/* Plain bytes, for the creator to send to the other writers. */
struct draft {
    char hidden[PATH_MAX];
    bool named;    /* it is at `hidden` now */
    bool reserved; /* its space on the disk */
    char host[HOST_NAME_MAX + 1];
    pid_t pid;
    int fd;
    dev_t device;
    ino_t inode;
};

/* Creates a draft of `path`, an absolute one, with file->size bytes. Sets file->fd. */
bool draft_create(struct draft *draft, const char *path, struct file *file,
                  struct failure *failure);

/* Opens another process's draft. Returns -1 if it cannot be reached from here. */
int draft_join(const struct draft *draft);

/* For the creator: gives it the hidden name. */
bool draft_name(struct draft *draft, const struct file *file, struct failure *failure);

/* For the creator: replaces whatever is at `path`. A durable one outlasts a power cut. */
bool draft_publish(struct draft *draft, const char *path, const struct file *file, bool durable,
                   struct failure *failure);

/* Removes the hidden names of the drafts that this process created or joined. A signal handler
 * may call it, and SIGTERM, SIGINT and SIGHUP do, unless they have another use. */
void drafts_discard(void);

/* For a handler: the same, and then the signal ends the process as if nothing had caught it. */
void drafts_discard_and_die(int signal_number);

#endif

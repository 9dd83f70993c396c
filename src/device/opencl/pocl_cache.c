/* PoCL's files for a kernel are PROGRAM/program.bc and PROGRAM/KERNEL/SIZES/KERNEL.so, where only
 * PoCL knows the name PROGRAM. So a link in the cache leads from each kernel to the object that it
 * loaded, and a link beside each file holds its checksum. */
#include "src/device/opencl/pocl_cache.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <time.h>
#include <unistd.h>

#include "src/base/folders.h"
#include "src/device/opencl/state.h"

/* What one build may need, with its temporary files. */
enum { BUILD_BYTES = 4 << 20, BUILD_FILES = 32 };

static sl_path cache;

/* NULL if there is none. */
static const char *fault_of(const sl_path *folder) {
    struct statvfs system;
    if (!sl_make_folder(folder) || statvfs(folder->text, &system) != 0)
        return "cannot be written";
    if (system.f_flag & ST_NOEXEC)
        return "is on a file system mounted noexec";
    uint64_t blocks = geteuid() == 0 ? system.f_bfree : system.f_bavail;
    bool is_full = (system.f_blocks && blocks * system.f_frsize < BUILD_BYTES) ||
                   (system.f_files && system.f_favail < BUILD_FILES);
    return is_full ? "is on a full file system" : NULL;
}

/* Code is loaded from there, so no other user may be able to write it. */
static bool is_private(const sl_path *folder) {
    struct stat status;
    return lstat(folder->text, &status) == 0 && S_ISDIR(status.st_mode) &&
           status.st_uid == geteuid() && !(status.st_mode & (S_IWGRP | S_IWOTH));
}

const char *sl_pocl_choose_cache(void) {
    cache = sl_cache_folder("POCL_CACHE_DIR", "pocl");
    if (getenv("POCL_CACHE_DIR") || !fault_of(&cache))
        return NULL;
    const char *temporary = getenv("TMPDIR");
    sl_path spare =
        sl_path_of("%s/shardloss-%u", temporary && *temporary ? temporary : "/tmp", geteuid());
    if (fault_of(&spare) || !is_private(&spare))
        return NULL;
    cache = spare;
    return cache.text;
}

bool sl_pocl_check_cache(sl_error *error) {
    const char *fault = fault_of(&cache);
    return !fault || sl_fail(error, SHARDLOSS_DEVICE_ERROR,
                             "PoCL's kernel cache '%s' %s: set POCL_CACHE_DIR to another folder",
                             cache.text, fault);
}

/* Before 6.0, processes that fill one entry of the cache at the same time can fail. Each program
 * locks one byte of a file. Where that cannot be had in time, the build goes ahead. */
int sl_pocl_lock_cache(uint64_t program_hash, double seconds) {
    int file = open(sl_path_of("%s/shardloss.lock", cache.text).text,
                    O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, S_IRUSR | S_IWUSR);
    struct flock range = {.l_type = F_WRLCK, .l_start = (off_t)(program_hash >> 34), .l_len = 1};
    double deadline = sl_now() + seconds;
    while (file >= 0 && fcntl(file, F_SETLK, &range) != 0 && (errno == EAGAIN || errno == EACCES) &&
           sl_now() < deadline)
        nanosleep(&(struct timespec){.tv_nsec = 2000000}, NULL);
    return file;
}

/* Empty if there is no such link. */
static sl_path read_link(const sl_path *link) {
    sl_path text = {""};
    return readlink(link->text, text.text, sizeof text.text - 1) > 0 ? text : (sl_path){""};
}

static bool write_link(const sl_path *link, const sl_path *text) {
    if (strcmp(read_link(link).text, text->text) == 0)
        return true;
    unlink(link->text);
    return symlink(text->text, link->text) == 0;
}

/* Empty if the file cannot be read. */
static sl_path checksum_of(const sl_path *path) {
    int file = open(path->text, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return (sl_path){""};
    char block[16384];
    uint64_t sum = 0;
    for (ssize_t bytes; (bytes = read(file, block, sizeof block)) > 0;)
        sum = sl_hash(sum, block, (size_t)bytes);
    close(file);
    return sl_path_of("%016" PRIx64, sum);
}

static sl_path seal_of(const sl_path *path) {
    return sl_path_of("%s.checksum", path->text);
}

static sl_path program_of(const sl_path *object) {
    sl_path folder = *object;
    for (int up = 0; up < 3 && strrchr(folder.text, '/'); up++)
        *strrchr(folder.text, '/') = '\0';
    return sl_path_of("%s/program.bc", folder.text);
}

static sl_path link_of(const sl_pocl_entry *entry) {
    return sl_path_of("%s/shardloss/%016" PRIx64, cache.text, entry->key);
}

static void remove_if_damaged(const sl_path *path) {
    sl_path seal = seal_of(path), sum = read_link(&seal);
    if (*sum.text && strcmp(sum.text, checksum_of(path).text) != 0) {
        unlink(path->text);
        unlink(seal.text);
    }
}

/* A distribution's PoCL links each kernel with the system's ld. Others may bring their own. */
static bool lacks_linker(const sl_device *device) {
    Dl_info pocl;
    void *functions = *(void **)sl_opencl_of(device)->id; /* as the ICD standard lays it out */
    if (!dladdr(functions, &pocl) ||
        (strstr(pocl.dli_fname, "/usr/lib") != pocl.dli_fname &&
         strstr(pocl.dli_fname, "/lib") != pocl.dli_fname) ||
        access("/usr/bin/ld", X_OK) == 0)
        return false;
    for (const char *rest = getenv("PATH"); rest && *rest; rest += *rest == ':') {
        size_t length = strcspn(rest, ":");
        if (access(sl_path_of("%.*s/ld", (int)length, rest).text, X_OK) == 0)
            return false;
        rest += length;
    }
    return true;
}

typedef struct search {
    sl_path ending, newest;
    unsigned long long loads;
} search;

static int visit_object(struct dl_phdr_info *object, size_t size, void *argument) {
    search *s = argument;
    const char *last_part = strrchr(object->dlpi_name, '/');
    (void)size;
    s->loads = object->dlpi_adds;
    if (last_part && strcmp(last_part, s->ending.text) == 0)
        s->newest = sl_path_of("%s", object->dlpi_name);
    return 0;
}

static search find_object(const char *kernel) {
    search s = {.ending = sl_path_of("/%s.so", kernel)};
    dl_iterate_phdr(visit_object, &s);
    return s;
}

bool sl_pocl_open_entry(const sl_device *device, const char *kernel, sl_source source,
                        sl_pocl_entry *entry, sl_error *error) {
    const char *const parts[] = {device->name, kernel, source.options, source.text};
    *entry = (sl_pocl_entry){kernel, 0, find_object(kernel).loads};
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++)
        entry->key = sl_hash(entry->key, parts[i], strlen(parts[i]));
    if (!sl_pocl_check_cache(error))
        return false;
    sl_path link = link_of(entry), object = read_link(&link), program = program_of(&object);
    if (*object.text) {
        remove_if_damaged(&object);
        remove_if_damaged(&program);
    }
    return access(object.text, R_OK) == 0 || !lacks_linker(device) ||
           sl_fail(error, SHARDLOSS_DEVICE_ERROR,
                   "PoCL needs the linker ld to fill its kernel cache '%s': install binutils",
                   cache.text);
}

void sl_pocl_seal_entry(const sl_pocl_entry *entry) {
    search found = find_object(entry->kernel);
    sl_path links = sl_path_of("%s/shardloss", cache.text), link = link_of(entry);
    /* If nothing was loaded, this process had the kernel already. */
    if (found.loads == entry->loads || !*found.newest.text || !sl_make_folder(&links) ||
        !write_link(&link, &found.newest))
        return;
    const sl_path files[] = {found.newest, program_of(&found.newest)};
    for (size_t i = 0; i < sizeof files / sizeof *files; i++) {
        sl_path seal = seal_of(&files[i]), sum = checksum_of(&files[i]);
        write_link(&seal, &sum);
    }
}

#include "src/device/cuda/cache.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "src/base/folders.h"

/* An entry is the image, then this. It covers the key too. */
typedef uint64_t checksum;

static checksum checksum_of(sl_cache_key key, const void *image, size_t bytes) {
    return sl_hash(sl_hash(0, &key, sizeof key), image, bytes);
}

static sl_path folder_of_cache(void) {
    return sl_cache_folder("SHARDLOSS_CACHE_DIR", "shardloss");
}

static sl_path path_of(const sl_path *folder, sl_cache_key key, const char *ending) {
    return sl_path_of("%s/%016" PRIx64 "%016" PRIx64 ".%s", folder->text, key.words[0],
                      key.words[1], ending);
}

bool sl_cache_read(sl_cache_key key, sl_scratch *image) {
    sl_path folder = folder_of_cache();
    FILE *file = *folder.text ? fopen(path_of(&folder, key, "cubin").text, "rbe") : NULL;
    if (!file)
        return false;
    struct stat status;
    checksum stored = 0;
    bool ok = fstat(fileno(file), &status) == 0 && status.st_size > (off_t)sizeof stored;
    size_t bytes = ok ? (size_t)status.st_size - sizeof stored : 0;
    ok = ok && sl_scratch_reserve(image, bytes, &(sl_error){0}) &&
         fread(image->data, bytes, 1, file) && fread(&stored, sizeof stored, 1, file) &&
         stored == checksum_of(key, image->data, bytes);
    (void)fclose(file);
    return ok;
}

void sl_cache_write(sl_cache_key key, const void *image, size_t bytes) {
    sl_path folder = folder_of_cache(), draft = path_of(&folder, key, "XXXXXX");
    int file = sl_make_folder(&folder) ? mkostemp(draft.text, O_CLOEXEC) : -1;
    if (file < 0)
        return;
    checksum sum = checksum_of(key, image, bytes);
    bool ok = write(file, image, bytes) == (ssize_t)bytes &&
              write(file, &sum, sizeof sum) == (ssize_t)sizeof sum;
    if (close(file) != 0 || !ok || rename(draft.text, path_of(&folder, key, "cubin").text) != 0)
        unlink(draft.text);
}

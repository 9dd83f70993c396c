/* The folders of caches. */
#ifndef SL_FOLDERS_H
#define SL_FOLDERS_H

#include <limits.h>
#include <stdbool.h>

typedef struct sl_path {
    char text[PATH_MAX];
} sl_path;

/* As printf would write it; empty if it is too long. */
sl_path sl_path_of(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* The folder that `variable` gives, or else `name` in the user's cache; empty if there is none. */
sl_path sl_cache_folder(const char *variable, const char *name);

/* Makes the folder and its parents, and says whether files can be made in it. */
bool sl_make_folder(const sl_path *folder);

#endif

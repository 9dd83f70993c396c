#include "src/base/folders.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

sl_path sl_path_of(const char *format, ...) {
    sl_path path;
    va_list arguments;
    va_start(arguments, format);
    if ((size_t)vsnprintf(path.text, sizeof path.text, format, arguments) >= sizeof path.text)
        path.text[0] = '\0';
    va_end(arguments);
    return path;
}

sl_path sl_cache_folder(const char *variable, const char *name) {
    const char *own = getenv(variable), *caches = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
    if (own && *own)
        return sl_path_of("%s", own);
    if (caches && *caches)
        return sl_path_of("%s/%s", caches, name);
    return home && *home ? sl_path_of("%s/.cache/%s", home, name) : (sl_path){""};
}

bool sl_make_folder(const sl_path *folder) {
    sl_path part = sl_path_of("%s/", folder->text);
    if (!*folder->text || !*part.text)
        return false;
    for (char *slash = part.text; (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        mkdir(part.text, S_IRWXU);
        *slash = '/';
    }
    return access(part.text, W_OK | X_OK) == 0;
}

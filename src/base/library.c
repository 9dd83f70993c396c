#include "src/base/library.h"

#include <dlfcn.h>
#include <string.h>

bool sl_find_functions(void *library, const char *title, const char *const *names, void *table,
                       sl_error *error) {
    for (size_t i = 0; names[i]; i++) {
        void *function = dlsym(library, names[i]);
        if (!function)
            return sl_fail(error, SHARDLOSS_DEVICE_ERROR, "%s is too old: it has no %s", title,
                           names[i]);
        memcpy((char *)table + i * sizeof function, (const void *)&function, sizeof function);
    }
    return true;
}

#include "src/base/error.h"

#include <stdarg.h>
#include <stdio.h>

void sl_set_error(sl_error *error, shardloss_status status, const char *format, ...) {
    if (error->status != SHARDLOSS_OK)
        return;
    error->status = status;
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(error->message, sizeof error->message, format, arguments);
    va_end(arguments);
}

#include "files/failure.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>

void failure_set(struct failure *failure, int exit_status, const char *format, ...) {
    if (failure->exit_status != 0)
        return;
    failure->exit_status = exit_status;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(failure->message, sizeof failure->message, format, arguments);
    va_end(arguments);
    for (char *c = failure->message; *c; c++)
        if (iscntrl((unsigned char)*c) && *c != '\n')
            *c = '?';
}

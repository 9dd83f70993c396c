/* Shared libraries that are loaded at run time, so that only their users need them. */
#ifndef SL_LIBRARY_H
#define SL_LIBRARY_H

#include "src/base/error.h"

/* Fills `table`, a struct of function pointers, with the functions in `names`, which NULL ends.
 * `library` is dlopen's handle, and `title` its name in a message. */
bool sl_find_functions(void *library, const char *title, const char *const *names, void *table,
                       sl_error *error);

/* Given a list macro of declared functions, these make the struct's members, and their names. */
#define SL_FUNCTION_MEMBER(name) __typeof__(name) *(name);
#define SL_FUNCTION_NAME(name) #name,

#endif

/* Why the program cannot go on. A function that takes a failure returns false once it is set. */
#ifndef JOBS_FILES_FAILURE_H
#define JOBS_FILES_FAILURE_H

#include <stdbool.h>

/* The exit status of a wrong call or bad input. Any other failure is EXIT_FAILURE. */
enum { EXIT_BAD_INPUT = 2 };

struct failure {
    int exit_status;
    char message[1024];
};

/* Keeps the first failure. Control characters, which a file may hold, become '?'. */
__attribute__((format(printf, 3, 4))) void failure_set(struct failure *failure, int exit_status,
                                                       const char *format, ...);

/* Macros, so that compilers and analysers see the false. */
#define REFUSE(failure, ...) (failure_set(failure, EXIT_BAD_INPUT, __VA_ARGS__), false)
#define FAIL(failure, ...) (failure_set(failure, 1, __VA_ARGS__), false)

#endif

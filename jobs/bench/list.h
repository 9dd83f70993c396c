/* Options that take several values, with commas between them. */
#ifndef JOBS_BENCH_LIST_H
#define JOBS_BENCH_LIST_H

#include "files/failure.h"

#include <stdint.h>

enum { LIST_LIMIT = 256 };

struct list {
    int count;
    int64_t values[LIST_LIMIT];
};

/* Counts from 1 to 2^40, which may end in K or M (powers of 1024), and ranges of them: FIRST:LAST
 * doubles, FIRST:LAST:xFACTOR multiplies, and FIRST:LAST:STEP adds. */
bool list_of_counts(const char *option, const char *text, struct list *list,
                    struct failure *failure);

/* Indices of names. `name` gives NULL past the last one. "all" stands for each in turn. */
bool list_of_names(const char *option, const char *text, const char *(*name)(int index),
                   struct list *list, struct failure *failure);

#endif

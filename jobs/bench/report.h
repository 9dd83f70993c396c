/* The results, as a table, CSV or JSON. Only rank 0 has a report. */
#ifndef JOBS_BENCH_REPORT_H
#define JOBS_BENCH_REPORT_H

#include "bench/measure.h"
#include "cli/json.h"

struct report {
    const struct bench_settings *settings;
    json_t *results;
};

/* `ranks` is from ranks_describe. */
void report_begin(struct report *report, const struct bench_settings *settings,
                  const struct team *world, const json_t *ranks);
void report_add(struct report *report, const struct bench_case *c, enum scaling scaling,
                const struct measurement *measurement);
/* JSON is printed here, and only if the sweep is complete. */
void report_end(struct report *report, bool complete);

#endif

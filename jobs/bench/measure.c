#include "bench/measure.h"

#include "bench/floor.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

/* A value an iteration of each, one array after the other. */
enum series { TOTAL, SCAN, COMBINE, EMIT, SERIES_COUNT };

static int ascending(const void *a, const void *b) {
    double left = *(const double *)a;
    double right = *(const double *)b;
    return (left > right) - (left < right);
}

/* Sorts the values. */
static double median(double *values, int count) {
    qsort(values, (size_t)count, sizeof *values, ascending);
    return (values[(count - 1) / 2] + values[count / 2]) / 2;
}

static bool time_calls(struct bench_case *c, double *samples, struct measurement *m) {
    int count = (int)c->settings->iterations;
    double *series[SERIES_COUNT];
    for (int i = 0; i < SERIES_COUNT; i++)
        series[i] = samples + (ptrdiff_t)i * count;
    for (int64_t i = -c->settings->warmup; i < count; i++) {
        int64_t slot = i < 0 ? 0 : i;
        if (c->op->refresh && team_agree(c->team))
            c->op->refresh(c, i + c->settings->warmup);
        if (!team_agree(c->team))
            return false;
        double start = seconds_now();
        c->op->call(c); /* a failure surfaces at the next agreement */
        series[TOTAL][slot] = seconds_now() - start;
        series[SCAN][slot] = c->split.scan_seconds;
        series[COMBINE][slot] = c->split.combine_seconds;
        series[EMIT][slot] = c->split.emit_seconds;
    }
    team_reduce(c->team, series[TOTAL], count, MPI_MAX);
    team_reduce(c->team, series[SCAN], 3 * count, MPI_SUM);
    m->median = median(series[TOTAL], count);
    m->minimum = series[TOTAL][0];
    m->p99 = series[TOTAL][(int)ceil(0.99 * count) - 1];
    double ranks = c->split.size ? (double)c->team->info.ranks : NAN;
    m->scan = median(series[SCAN], count) / ranks;
    m->combine = median(series[COMBINE], count) / ranks;
    m->emit = median(series[EMIT], count) / ranks;
    m->messages = c->split.messages;
    return team_agree(c->team);
}

static bool count_wrong_and_bytes(struct bench_case *c, struct measurement *m) {
    int64_t wrong = 0;
    c->op->check(c, &wrong);
    double totals[] = {(double)wrong, (double)floor_bytes(c)};
    team_reduce(c->team, totals, 2, MPI_SUM);
    m->wrong = (int64_t)totals[0];
    m->bytes = totals[1];
    return team_agree(c->team);
}

bool bench_measure(struct bench_case *c, struct measurement *measurement) {
    *measurement = (struct measurement){0};
    size_t count = SERIES_COUNT * (size_t)c->settings->iterations;
    double *samples = arena_alloc(&c->arena, count, sizeof *samples);
    c->has_floor = true;
    if (samples)
        c->op->prepare(c);
    bool ok = team_agree(c->team) && samples && time_calls(c, samples, measurement) &&
              floor_measure(c, measurement) && count_wrong_and_bytes(c, measurement);
    if (c->state && c->op->release)
        c->op->release(c);
    arena_release(&c->arena);
    return ok;
}

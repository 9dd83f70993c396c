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

/* A failure here surfaces at the barrier that starts the clock. */
static void refresh(struct bench_case *c, int64_t iteration) {
    if (c->op->refresh && team_agree(c->team))
        c->op->refresh(c, iteration);
}

static bool time_hook(struct bench_case *c, bool (*hook)(struct bench_case *), double *seconds) {
    if (!team_agree(c->team))
        return false;
    double start = seconds_now();
    hook(c);
    *seconds = seconds_now() - start;
    return true;
}

static bool time_calls(struct bench_case *c, double *samples, struct measurement *m) {
    int count = (int)c->settings->iterations;
    double *series[SERIES_COUNT];
    for (int i = 0; i < SERIES_COUNT; i++)
        series[i] = samples + (ptrdiff_t)i * count;
    for (int64_t i = -c->settings->warmup; i < count; i++) {
        int64_t slot = i < 0 ? 0 : i;
        refresh(c, i + c->settings->warmup);
        if (!time_hook(c, c->op->call, &series[TOTAL][slot]))
            return false;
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

/* Leaves the slowest rank's time of each pass in `samples`. Like a call, a pass follows a refresh,
 * so both meet the same caches. */
static bool time_passes(struct floor *floor, struct style style, double *samples, int count) {
    struct bench_case *c = floor->c;
    for (int i = 0; i < count; i++) {
        refresh(c, i);
        if (floor->run)
            floor->run(floor, style, &samples[i]);
        else
            time_hook(c, c->floor, &samples[i]);
        if (!team_agree(c->team))
            return false;
    }
    team_reduce(c->team, samples, count, MPI_MAX);
    return true;
}

/* The first pass in a style only sets the caches and builds its kernel. */
static double try_style(struct floor *floor, struct style style, double *samples, int trials) {
    return time_passes(floor, style, samples, 1 + trials) ? median(samples + 1, trials) : INFINITY;
}

/* Turns one knob at a time, and keeps what wins. Times are common, so ranks choose alike. */
static struct style fastest_style(struct floor *floor, double *samples, int trials) {
    struct style best = {{0}};
    double choices[KNOB_LIMIT];
    for (int knob = 0; knob < KNOB_LIMIT; knob++)
        choices[knob] = floor->choices[knob];
    team_reduce(floor->c->team, choices, KNOB_LIMIT, MPI_MIN);
    double best_time = try_style(floor, best, samples, trials);
    for (int knob = 0; knob < KNOB_LIMIT; knob++) {
        for (int choice = 1; choice < (int)choices[knob]; choice++) {
            struct style style = best;
            style.knobs[knob] = choice;
            double time = try_style(floor, style, samples, trials);
            if (time < best_time) {
                best = style;
                best_time = time;
            }
        }
    }
    return best;
}

static bool time_floor(struct bench_case *c, double *samples, struct measurement *m) {
    int count = (int)c->settings->iterations;
    struct floor floor = {.c = c};
    struct style style = {{0}};
    if (!c->floor) {
        if (c->arena.on_device)
            floor_on_device(&floor, c);
        else
            floor_on_host(&floor, c);
        /* Short passes are noisy, and cheap to repeat. */
        int trials = m->median < 2e-3 ? (count + 3) / 4 : (count + 15) / 16;
        style = fastest_style(&floor, samples, trials < 9 ? trials : 9);
        floor.describe(style, m->floor_style, sizeof m->floor_style);
    }
    m->floor = try_style(&floor, style, samples, count);
    floor_release(&floor);
    return team_agree(c->team);
}

static bool count_wrong_and_bytes(struct bench_case *c, struct measurement *m) {
    int64_t wrong = 0;
    c->op->check(c, &wrong);
    double totals[] = {(double)wrong, 0};
    for (const struct bench_pass *pass = c->passes; pass < c->passes + PASS_LIMIT; pass++)
        totals[1] += (double)pass->bytes * (!!pass->in[0] + !!pass->in[1] + !!pass->out);
    team_reduce(c->team, totals, 2, MPI_SUM);
    m->wrong = (int64_t)totals[0];
    m->bytes = totals[1];
    return team_agree(c->team);
}

bool bench_measure(struct bench_case *c, struct measurement *measurement) {
    *measurement = (struct measurement){0};
    size_t count = SERIES_COUNT * (size_t)c->settings->iterations;
    double *samples = arena_alloc(&c->arena, count, sizeof *samples);
    c->floor = c->op->floor;
    if (samples)
        c->op->prepare(c);
    bool ok = team_agree(c->team) && samples && time_calls(c, samples, measurement) &&
              time_floor(c, samples, measurement) && count_wrong_and_bytes(c, measurement);
    if (c->state && c->op->release)
        c->op->release(c);
    arena_release(&c->arena);
    return ok;
}

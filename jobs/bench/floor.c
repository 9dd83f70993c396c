#include "bench/floor.h"

#include <math.h>
#include <stdio.h>

#include "bench/passes.h"

struct floor {
    struct bench_case *c;
    struct tensor *from, *to; /* of the copy, in a device's own memory */
};

size_t floor_bytes(const struct bench_case *c) {
    size_t bytes = 0;
    for (const struct bench_pass *pass = c->passes; pass < c->passes + PASS_LIMIT; pass++)
        bytes += pass->bytes * (!!pass->in[0] + !!pass->in[1] + !!pass->out);
    return bytes;
}

static double run_once(const struct floor *floor, struct style style) {
    struct bench_case *c = floor->c;
    if (!c->floor && !floor->from)
        return passes_run(c, style);
    if (!team_agree(c->team))
        return INFINITY;
    double start = seconds_now();
    if (c->floor)
        c->floor(c);
    else
        tensor_copy(&c->arena, floor->from, floor->to);
    return seconds_now() - start;
}

/* The least of the slowest rank's times. Like a call, a pass follows a refresh, so both meet the
 * same caches. */
static double least_time(const struct floor *floor, struct style style, int64_t trials) {
    struct bench_case *c = floor->c;
    double least = INFINITY;
    for (int64_t trial = 0; trial < trials && team_agree(c->team); trial++) {
        if (c->op->refresh)
            c->op->refresh(c, trial);
        double seconds = run_once(floor, style);
        team_reduce(c->team, &seconds, 1, MPI_MAX);
        least = fmin(least, seconds);
    }
    return least;
}

/* Turns one knob at a time, and keeps what wins. Knobs interact, so it goes round again if that
 * gained much. Times are common, so ranks choose alike. */
static struct style fastest_style(const struct floor *floor, int64_t trials, double *least) {
    struct style best = {{0}}, choices = passes_choices(floor->c);
    double before = INFINITY;
    *least = least_time(floor, best, trials);
    while (*least < 0.9 * before) {
        before = *least;
        for (int knob = 0; knob < KNOBS; knob++) {
            double count = choices.knobs[knob];
            team_reduce(floor->c->team, &count, 1, MPI_MIN);
            struct style style = best;
            for (int turn = 1; turn < (int)count; turn++) {
                style.knobs[knob] = (style.knobs[knob] + 1) % (int)count;
                double time = least_time(floor, style, trials);
                best = time < *least ? style : best;
                *least = fmin(*least, time);
            }
        }
    }
    return best;
}

bool floor_measure(struct bench_case *c, struct measurement *m) {
    struct floor floor = {c, NULL, NULL};
    struct style style = {{0}};
    int64_t iterations = c->settings->iterations;
    m->floor = NAN;
    if (!c->has_floor)
        return true;
    if (c->floor) {
        snprintf(m->floor_style, sizeof m->floor_style, "a plain readback");
    } else if (c->arena.on_device && c->team->own_memory) {
        snprintf(m->floor_style, sizeof m->floor_style, "the driver's copy");
        floor.from = tensor_scratch(&c->arena, floor_bytes(c) / 2);
        floor.to = tensor_scratch(&c->arena, floor_bytes(c) / 2);
    } else {
        /* Short passes are noisy, and cheap to repeat. */
        style = fastest_style(&floor, m->median < 2e-3 && iterations > 8 ? 8 : 2, &m->floor);
        passes_describe(style, m->floor_style, sizeof m->floor_style);
    }
    m->floor = fmin(m->floor, least_time(&floor, style, iterations));
    return team_agree(c->team);
}

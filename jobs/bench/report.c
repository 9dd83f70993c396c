#include "bench/report.h"

#include <stdlib.h>
#include <string.h>

#include "cli/ranks.h"

/* The table shows these fields of a result. A negative width aligns to the left. */
static const struct column {
    const char *key, *title;
    int width, decimals;
} columns[] = {
    {"op", "op", -20, 0},
    {"dtype", "dtype", 5, 0},
    {"rows", "rows", 7, 0},
    {"vocab", "vocab", 8, 0},
    {"ranks", "ranks", 5, 0},
    {"time_us", "time_us", 10, 1},
    {"min_us", "min_us", 10, 1},
    {"p99_us", "p99_us", 10, 1},
    {"tokens_per_s", "tokens/s", 10, 0},
    {"gb_per_s", "GB/s", 7, 1},
    {"floor_us", "floor_us", 10, 1},
    {"floor_share", "share", 5, 2},
    {"scan_us", "scan", 8, 0},
    {"combine_us", "combine", 8, 0},
    {"emit_us", "emit", 8, 0},
    {"messages", "msgs", 4, 0},
    {"scaling", "scaling", 7, 0},
    {"efficiency", "eff", 5, 2},
    {"wrong", "#wrong", 6, 0},
};
enum { COLUMNS = sizeof columns / sizeof *columns };

static bool is_shown(const struct column *column, const struct bench_settings *settings) {
    bool of_scaling = !strcmp(column->key, "scaling") || !strcmp(column->key, "efficiency");
    return !of_scaling || settings->ranks.count > 1 || settings->scalings.count > 1;
}

void report_begin(struct report *report, const struct bench_settings *settings,
                  const struct team *world, const json_t *ranks) {
    *report = (struct report){.settings = settings, .results = json_array()};
    if (settings->format != FORMAT_TEXT)
        return;
    printf("# shardloss %s bench: %d warm-up and %d timed calls, %s\n", shardloss_version(),
           (int)settings->warmup, (int)settings->iterations,
           *settings->options ? settings->options : "default options");
    ranks_print(ranks, "# ");
    if (world->info.ranks > 1)
        printf("# link: %.1f us a hop, %.3g GB/s a rank\n", 1e6 * world->hop_seconds,
               world->bytes_per_second / 1e9);
    printf("# times are in microseconds; share is floor_us / time_us\n#");
    for (const struct column *column = columns; column < columns + COLUMNS; column++)
        if (is_shown(column, settings))
            printf(" %*s", column->width, column->title);
    putchar('\n');
    fflush(stdout);
}

static void print_table_line(const json_t *result, const struct bench_settings *settings) {
    putchar(' ');
    for (const struct column *column = columns; column < columns + COLUMNS; column++) {
        const json_t *value = json_object_get(result, column->key);
        if (!is_shown(column, settings))
            continue;
        if (json_is_number(value))
            printf(" %*.*f", column->width, column->decimals, json_number_value(value));
        else
            printf(" %*s", column->width, json_is_string(value) ? json_string_value(value) : "-");
    }
    puts(json_is_true(json_object_get(result, "oversubscribed")) ? "  # oversubscribed" : "");
}

static void print_csv_value(const json_t *value) {
    if (json_is_string(value)) {
        putchar('"');
        for (const char *letter = json_string_value(value); *letter; letter++)
            printf(*letter == '"' ? "\"%c" : "%c", *letter);
        putchar('"');
    } else if (!json_is_null(value)) {
        json_dumpf(value, stdout, JSON_ENCODE_ANY | JSON_REAL_PRECISION(7));
    }
}

static void print_csv_line(json_t *result, bool keys) {
    const char *separator = "";
    const char *key;
    json_t *value;
    json_object_foreach(result, key, value) {
        printf("%s%s", separator, keys ? key : "");
        if (!keys)
            print_csv_value(value);
        separator = ",";
    }
    putchar('\n');
}

static double number(const json_t *result, const char *key) {
    return json_number_value(json_object_get(result, key));
}

static bool same_series(const json_t *a, const json_t *b) {
    static const char *const keys[] = {"op", "dtype", "rows", "scaling"};
    for (size_t i = 0; i < sizeof keys / sizeof *keys; i++)
        if (!json_equal(json_object_get(a, keys[i]), json_object_get(b, keys[i])))
            return false;
    if (strcmp(json_string_value(json_object_get(a, "scaling")), "strong") == 0)
        return number(a, "vocab") == number(b, "vocab");
    return number(a, "vocab") / number(a, "ranks") == number(b, "vocab") / number(b, "ranks");
}

static double classes_a_rank_and_us(const json_t *result) {
    return number(result, "vocab") / number(result, "ranks") / number(result, "time_us");
}

/* A rank's rate against that at the first rank count: one formula for both kinds of scaling. */
static double efficiency(const json_t *results, const json_t *result) {
    for (size_t i = 0; i < json_array_size(results); i++)
        if (same_series(json_array_get(results, i), result))
            return classes_a_rank_and_us(result) /
                   classes_a_rank_and_us(json_array_get(results, i));
    return 1;
}

static json_t *describe_case(const struct bench_case *c, enum scaling scaling) {
    const shardloss_info *info = &c->team->info;
    return json_pack(
        "{ss sI sI ss si ss ss sb si ss? ss ss sI}", "op", c->op->name, "rows", (json_int_t)c->rows,
        "vocab", (json_int_t)c->vocab, "dtype", type_name(c->dtype), "ranks", info->ranks,
        "scaling", scaling == SCALING_WEAK ? "weak" : "strong", "options", c->settings->options,
        "oversubscribed", c->team->threads_per_core > 1, "threads", info->threads, "device",
        info->device, "kernel_shape", info->kernel_shape == SHARDLOSS_SHAPE_GPU ? "gpu" : "cpu",
        "memory", c->arena.on_device ? "device" : "host", "iterations",
        (json_int_t)c->settings->iterations);
}

static void set_number(json_t *result, const char *key, double value) {
    json_object_set_new(result, key, json_number_or_null(value));
}

void report_add(struct report *report, const struct bench_case *c, enum scaling scaling,
                const struct measurement *m) {
    json_t *result = describe_case(c, scaling);
    set_number(result, "threads_per_core", c->team->threads_per_core);
    set_number(result, "latency_us", 1e6 * c->team->info.latency);
    set_number(result, "link_hop_us", 1e6 * c->team->hop_seconds);
    set_number(result, "link_gb_per_s", c->team->bytes_per_second / 1e9);
    set_number(result, "time_us", 1e6 * m->median);
    set_number(result, "min_us", 1e6 * m->minimum);
    set_number(result, "p99_us", 1e6 * m->p99);
    set_number(result, "tokens_per_s", (double)c->rows / m->median);
    set_number(result, "gb_per_s", m->bytes / m->median / 1e9);
    set_number(result, "floor_us", 1e6 * m->floor);
    set_number(result, "floor_share", m->floor / m->median);
    json_object_set_new(result, "floor_pass", json_string(m->floor_style));
    set_number(result, "scan_us", 1e6 * m->scan);
    set_number(result, "combine_us", 1e6 * m->combine);
    set_number(result, "emit_us", 1e6 * m->emit);
    json_object_set_new(result, "messages", json_integer(m->messages));
    set_number(result, "efficiency", efficiency(report->results, result));
    json_object_set_new(result, "wrong", json_integer(m->wrong));

    if (report->settings->format == FORMAT_TEXT)
        print_table_line(result, report->settings);
    if (report->settings->format == FORMAT_CSV && json_array_size(report->results) == 0)
        print_csv_line(result, true);
    if (report->settings->format == FORMAT_CSV)
        print_csv_line(result, false);
    fflush(stdout);
    json_array_append_new(report->results, result);
}

void report_end(struct report *report, bool complete) {
    if (complete && report->settings->format == FORMAT_JSON)
        json_print_line(stdout, json_incref(report->results));
    json_decref(report->results);
}

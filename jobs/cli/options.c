#include "cli/options.h"

#include <assert.h>
#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* getopt_long returns FIRST_SPEC + i for specs[i]. */
enum { FIRST_SPEC = 256, SHOW_HELP = 'h', SHOW_VERSION = 'V' };

bool parse_integer(const char *text, int64_t *value) {
    char *end;
    errno = 0;
    *value = strtoll(text, &end, 10);
    return end != text && *end == '\0' && errno == 0;
}

static bool parse_reals(const char *text, double *values, int count) {
    for (int i = 0; i < count; i++) {
        char *end;
        values[i] = strtod(text, &end);
        if (end == text || *end != (i + 1 < count ? ',' : '\0') || !isfinite(values[i]))
            return false;
        text = end + 1;
    }
    return true;
}

bool parse_real(const char *text, double *value) {
    return parse_reals(text, value, 1);
}

static bool parse_choice(const char *text, const char *choices, int *choice) {
    for (*choice = 0;; ++*choice) {
        size_t length = strcspn(choices, "|");
        if (length == strlen(text) && strncmp(choices, text, length) == 0)
            return true;
        if (choices[length] == '\0')
            return false;
        choices += length + 1;
    }
}

static bool in_range(const struct option_spec *spec, double x) {
    const bool within[] = {[ANY_SIGN] = true,
                           [NOT_NEGATIVE] = x >= 0,
                           [POSITIVE] = x > 0,
                           [ZERO_TO_ONE] = x >= 0 && x <= 1,
                           [ABOVE_ZERO_TO_ONE] = x > 0 && x <= 1};
    return within[spec->range];
}

bool option_assign(const struct option_spec *spec, const char *text, struct failure *failure) {
    static const char *const ranges[] = {"", " of 0 or more", " above 0", " from 0 to 1",
                                         " above 0 and at most 1"};
    if (spec->flag)
        *spec->flag = true;
    if (spec->text)
        *spec->text = text;
    if (spec->text && *text == '\0')
        return REFUSE(failure, "--%s needs a value", spec->name);
    if (spec->choice && !parse_choice(text, spec->value, spec->choice))
        return REFUSE(failure, "--%s takes %s, not '%s'", spec->name, spec->value, text);
    if (spec->reals && !parse_reals(text, spec->reals, spec->count))
        return REFUSE(failure, "--%s takes %d finite numbers, as %s, not '%s'", spec->name,
                      spec->count, spec->value, text);
    if ((spec->integer &&
         !(parse_integer(text, spec->integer) && in_range(spec, (double)*spec->integer))) ||
        (spec->real && !(parse_real(text, spec->real) && in_range(spec, *spec->real))))
        return REFUSE(failure, "--%s takes %s%s, not '%s'", spec->name,
                      spec->integer ? "an integer" : "a finite number", ranges[spec->range], text);
    return true;
}

bool option_format(const struct option_spec *spec, char *text, size_t size) {
    if (spec->flag && *spec->flag)
        return snprintf(text, size, "true");
    if (spec->integer && in_range(spec, (double)*spec->integer))
        return snprintf(text, size, "%" PRId64, *spec->integer);
    if (spec->real && in_range(spec, *spec->real))
        return snprintf(text, size, "%.17g", *spec->real);
    for (size_t i = 0, used = 0; spec->reals && i < (size_t)spec->count && used < size; i++)
        used += snprintf(text + used, size - used, "%s%.17g", i ? "," : "", spec->reals[i]);
    if (!spec->choice)
        return spec->reals;
    const char *choice = spec->value;
    for (int i = 0; i < *spec->choice; i++)
        choice += strcspn(choice, "|") + 1;
    return snprintf(text, size, "%.*s", (int)strcspn(choice, "|"), choice);
}

bool options_check(const struct option_rule *rules, size_t count, struct failure *failure) {
    for (size_t i = 0; i < count; i++)
        if (rules[i].broken)
            return REFUSE(failure, "%s", rules[i].message);
    return true;
}

static void print_help(const char *command, const char *about, const struct option_spec *specs,
                       size_t count) {
    enum { HELP_COLUMN = 30 };
    printf("Usage: [mpirun -np N] shardloss %s [OPTION]...\n%s\n", command, about);
    for (const struct option_spec *spec = specs; spec < specs + count; spec++) {
        if (!spec->name || spec == specs)
            printf("\n%s:\n", spec->name ? "Options" : spec->help);
        if (!spec->name)
            continue;
        int width = printf("  --%s %s", spec->name, spec->flag ? "" : spec->value);
        printf("%*s%s\n", width < HELP_COLUMN ? HELP_COLUMN - width : 2, "", spec->help);
    }
}

static bool refuse_word(int found, char **argv, const struct option_spec *specs,
                        struct failure *failure) {
    if (optopt >= FIRST_SPEC)
        return REFUSE(failure, "--%s %s", specs[optopt - FIRST_SPEC].name,
                      found == ':' ? "needs a value" : "takes no value");
    char letter[] = {'-', (char)optopt, '\0'};
    return REFUSE(failure, "unknown or ambiguous option '%s' (see 'shardloss %s --help')",
                  optopt ? letter : argv[optind - 1], argv[0]);
}

/* Sets *request to SHOW_HELP or SHOW_VERSION on meeting one. */
static bool parse(struct option_table *options, int argc, char **argv, int *request,
                  struct failure *failure) {
    const struct option_spec *specs = options->specs;
    struct option table[MOST_OPTIONS + 3];
    size_t n = 0;
    for (size_t i = 0; i < options->count; i++)
        if (specs[i].name)
            table[n++] =
                (struct option){specs[i].name, specs[i].flag ? no_argument : required_argument,
                                NULL, FIRST_SPEC + i};
    table[n++] = (struct option){"help", no_argument, NULL, SHOW_HELP};
    table[n++] = (struct option){"version", no_argument, NULL, SHOW_VERSION};
    table[n] = (struct option){0};

    optind = 0; /* MPI_Init may have used getopt */
    for (int found; (found = getopt_long(argc, argv, ":h", table, NULL)) != -1;) {
        if (found == SHOW_HELP || found == SHOW_VERSION) {
            *request = found;
            return true;
        }
        if (found < FIRST_SPEC)
            return refuse_word(found, argv, specs, failure);
        options->given[found - FIRST_SPEC] = true;
        if (!option_assign(&specs[found - FIRST_SPEC], optarg ? optarg : "", failure))
            return false;
    }
    return optind == argc || REFUSE(failure, "unexpected argument '%s' (see 'shardloss %s --help')",
                                    argv[optind], argv[0]);
}

void option_table_add(struct option_table *table, const struct option_spec *specs, size_t count) {
    assert(table->count + count <= MOST_OPTIONS);
    memcpy(table->specs + table->count, specs, count * sizeof *specs);
    table->count += count;
}

bool option_table_parse(struct option_table *table, struct job *job, int argc, char **argv,
                        const char *about) {
    int request = 0;
    if (!job_agree(job, parse(table, argc, argv, &request, &job->failure)))
        return false;
    if (request == SHOW_HELP && job->rank == 0)
        print_help(argv[0], about, table->specs, table->count);
    if (request == SHOW_VERSION && job->rank == 0)
        printf("shardloss %s\n", shardloss_version());
    if (request)
        exit(job_finish(job, true));
    return true;
}

bool options_parse(struct job *job, int argc, char **argv, const char *about,
                   const struct option_spec *specs, size_t count) {
    struct option_table table = {0};
    option_table_add(&table, specs, count);
    return option_table_parse(&table, job, argc, argv, about);
}

bool option_table_check(const struct option_table *table, unsigned unmet, struct failure *failure) {
    static const struct {
        enum need need;
        const char *words;
    } needs[] = {
        {NEEDS_TARGET, "needs a target: --labels, --soft-targets or --teacher"},
        {NEEDS_LABELS, "needs --labels"},
        {NEEDS_ONE_LABEL, "goes with neither --multi-label nor --label-weights"},
        {NEEDS_NO_DENSE_TARGET, "goes with neither --soft-targets nor --teacher"},
        {NEEDS_TEACHER, "needs --teacher"},
        {NEEDS_NO_TEACHER, "does not go with --teacher"},
        {NEEDS_JENSEN_SHANNON, "needs --divergence js"},
        {NEEDS_MEAN, "needs --reduction mean"},
        {NEEDS_TOP_K, "needs --top-k"},
        {NEEDS_NO_TOP_K, "does not go with --top-k, which ranks the logits as they are"},
        {NEEDS_USE_OF_TOP_K, "needs --labels, --save-top-k or --save-top-k-log-probs"},
        {NEEDS_COSINES, "needs --normalize, which makes the logits cosines"},
        {NEEDS_FEATURES, "needs --features"},
        {NEEDS_BUILT_IN_FEATURES, "is for the built-in problem, and does not go with --features"},
        {NEEDS_HELD_OUT_ROWS, "needs --validation-features"},
        {NEEDS_BIAS, "goes with neither --no-bias nor --normalize"},
        {NEEDS_CHANCE,
         "has nothing to choose beside --no-shuffle, unless there is a --sample-rate"},
        {NEEDS_CHECKPOINT, "needs --checkpoint"},
        {NEEDS_LOG, "does not go with --json, which prints no log"},
    };
    for (size_t i = 0; i < table->count; i++)
        for (size_t j = 0; table->given[i] && j < sizeof needs / sizeof *needs; j++)
            if (table->specs[i].needs & unmet & needs[j].need)
                return REFUSE(failure, "--%s %s", table->specs[i].name, needs[j].words);
    return true;
}

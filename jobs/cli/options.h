/* A subcommand's options: one table gives the parsing, --help, and what each option needs. */
#ifndef JOBS_CLI_OPTIONS_H
#define JOBS_CLI_OPTIONS_H

#include "cli/job.h"

/* What an option would have no effect without. options.c has the words for each. */
enum need {
    NEEDS_TARGET = 1 << 0,
    NEEDS_LABELS = 1 << 1,
    NEEDS_ONE_LABEL = 1 << 2,
    NEEDS_NO_DENSE_TARGET = 1 << 3,
    NEEDS_TEACHER = 1 << 4,
    NEEDS_NO_TEACHER = 1 << 5,
    NEEDS_JENSEN_SHANNON = 1 << 6,
    NEEDS_MEAN = 1 << 7,
    NEEDS_TOP_K = 1 << 8,
    NEEDS_USE_OF_TOP_K = 1 << 9,
    NEEDS_COSINES = 1 << 10,
    NEEDS_FEATURES = 1 << 11,
    NEEDS_BUILT_IN_FEATURES = 1 << 12,
    NEEDS_HELD_OUT_ROWS = 1 << 13,
    NEEDS_BIAS = 1 << 14,
    NEEDS_CHANCE = 1 << 15,
    NEEDS_CHECKPOINT = 1 << 16,
    NEEDS_LOG = 1 << 17,
    NEEDS_NO_TOP_K = 1 << 18
};

static inline unsigned unmet_unless(bool condition, enum need need) {
    return condition ? 0 : need;
}

/* Set one of the pointers. What it points to keeps its value if the option is not given. */
struct option_spec {
    const char *name;  /* without the dashes; NULL makes `help` a heading */
    const char *value; /* its name in --help; for a choice, the choices: "mean|sum" */
    const char *help;
    bool *flag;
    const char **text;
    int *choice; /* the index of the choice */
    int64_t *integer;
    double *real;  /* finite */
    double *reals; /* `count` finite numbers, with commas between them */
    int count;
    enum { ANY_SIGN, NOT_NEGATIVE, POSITIVE, ZERO_TO_ONE, ABOVE_ZERO_TO_ONE } range;
    unsigned needs;
};

enum { MOST_OPTIONS = 64 };

/* It starts as all zeros. */
struct option_table {
    struct option_spec specs[MOST_OPTIONS];
    bool given[MOST_OPTIONS]; /* on the command line */
    size_t count;
};

void option_table_add(struct option_table *table, const struct option_spec *specs, size_t count);

/* Collective. argv[0] is the subcommand. After --help, which prints `about` and the table, the
 * process exits. */
bool option_table_parse(struct option_table *table, struct job *job, int argc, char **argv,
                        const char *about);

/* Refuses an option that was given, and has one of these needs. */
bool option_table_check(const struct option_table *table, unsigned unmet, struct failure *failure);

/* option_table_parse, for options that need nothing. */
bool options_parse(struct job *job, int argc, char **argv, const char *about,
                   const struct option_spec *specs, size_t count);

/* Sets an option from its value as text. */
bool option_assign(const struct option_spec *spec, const char *text, struct failure *failure);

/* The text that gives a flag, a choice or numbers their present value. False if there is none. */
bool option_format(const struct option_spec *spec, char *text, size_t size);

/* Options that do not go together. */
struct option_rule {
    bool broken;
    const char *message;
};
bool options_check(const struct option_rule *rules, size_t count, struct failure *failure);

/* The whole text must be the number: decimal for an integer, finite for a real. */
bool parse_integer(const char *text, int64_t *value);
bool parse_real(const char *text, double *value);

#endif

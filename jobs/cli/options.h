/* A subcommand's options: one table gives both the parsing and --help. */
#ifndef JOBS_CLI_OPTIONS_H
#define JOBS_CLI_OPTIONS_H

#include "cli/job.h"

/* Set one of the pointers. What it points to keeps its value if the option is not given. */
struct option_spec {
    const char *name;  /* without the dashes; NULL makes `help` a heading */
    const char *value; /* its name in --help; for a choice, the choices: "mean|sum" */
    const char *help;
    bool *flag;
    const char **text;
    int *choice; /* the index of the choice */
    int64_t *integer;
    double *real; /* finite */
    enum { ANY_SIGN, NOT_NEGATIVE, POSITIVE, ZERO_TO_ONE } range;
};

/* Collective. argv[0] is the subcommand. After --help, which prints `about` and the table, the
 * process exits. */
bool options_parse(struct job *job, int argc, char **argv, const char *about,
                   const struct option_spec *specs, size_t count);

/* Sets an option from its value as text. */
bool option_assign(const struct option_spec *spec, const char *text, struct failure *failure);

/* The text that gives a flag, a choice or a number its present value. False if there is none. */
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

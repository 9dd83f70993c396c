/* Results as JSON. */
#ifndef JOBS_CLI_JSON_H
#define JOBS_CLI_JSON_H

#include <math.h>
#include <stdbool.h>
#include <stdio.h>

#include <jansson.h>

/* JSON has no word for a number that is not finite, so that is null. Pack it with "o". */
static inline json_t *json_number_or_null(double value) {
    return isfinite(value) ? json_real(value) : json_null();
}

/* Prints `value` on one line, and releases it. */
static inline void json_print_line(FILE *stream, json_t *value) {
    json_dumpf(value, stream, 0);
    fputc('\n', stream);
    json_decref(value);
}

static inline void json_put_number(json_t *object, const char *key, double value) {
    json_object_set_new(object, key, json_number_or_null(value));
}

/* A member that is a string, or "" if there is none. */
static inline const char *json_text_of(const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

/* Prints a flat object on stdout, as JSON or as a line a member, and releases it. */
void json_print_summary(json_t *summary, bool as_json);

#endif

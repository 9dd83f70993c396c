#include "cli/json.h"

static void print_value(const json_t *value) {
    if (json_is_real(value))
        printf("%.8g\n", json_real_value(value));
    else if (json_is_integer(value))
        printf("%lld\n", json_integer_value(value));
    else
        puts(json_is_string(value) ? json_string_value(value)
             : json_is_null(value) ? "not finite"
                                   : "yes");
}

void json_print_summary(json_t *summary, bool as_json) {
    if (as_json) {
        json_print_line(stdout, summary);
        return;
    }
    const char *key;
    json_t *value;
    json_object_foreach(summary, key, value) {
        if (json_is_false(value))
            continue;
        printf("%-16s ", key);
        print_value(value);
    }
    json_decref(summary);
}

#include "bench/list.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const int64_t count_limit = INT64_C(1) << 40;

static bool append(const char *option, struct list *list, int64_t value, struct failure *failure) {
    if (list->count == LIST_LIMIT)
        return REFUSE(failure, "--%s takes at most %d values", option, LIST_LIMIT);
    list->values[list->count++] = value;
    return true;
}

static bool skip(const char **text, char letter) {
    bool found = toupper((unsigned char)**text) == letter;
    *text += found;
    return found;
}

static bool read_count(const char **text, int64_t *count) {
    if (!isdigit((unsigned char)**text))
        return false;
    char *end;
    int64_t number = strtoll(*text, &end, 10);
    *text = end;
    int shift = skip(text, 'K') ? 10 : skip(text, 'M') ? 20 : 0;
    if (number < 1 || number > count_limit >> shift)
        return false;
    *count = number << shift;
    return true;
}

struct range {
    int64_t first, last, factor, step;
};

static bool read_range(const char **text, struct range *range) {
    *range = (struct range){.factor = 2};
    if (!read_count(text, &range->first))
        return false;
    range->last = range->first;
    if (skip(text, ':') && (!read_count(text, &range->last) || range->last < range->first))
        return false;
    if (!skip(text, ':'))
        return true;
    if (skip(text, 'X'))
        return read_count(text, &range->factor) && range->factor > 1 && range->factor <= 1 << 20;
    range->factor = 1;
    return read_count(text, &range->step);
}

bool list_of_counts(const char *option, const char *text, struct list *list,
                    struct failure *failure) {
    list->count = 0;
    const char *rest = text;
    do {
        struct range range;
        if (!read_range(&rest, &range) || (*rest != '\0' && *rest != ','))
            return REFUSE(failure,
                          "--%s takes counts from 1 to 2^40, as in 512, 32,1K or the range 1K:64K, "
                          "not '%s'",
                          option, text);
        for (int64_t n = range.first; n <= range.last; n = n * range.factor + range.step)
            if (!append(option, list, n, failure))
                return false;
    } while (skip(&rest, ','));
    return true;
}

static bool is_word(const char *text, size_t length, const char *word) {
    return strlen(word) == length && strncmp(text, word, length) == 0;
}

static bool refuse_name(const char *option, const char *text, size_t length,
                        const char *(*name)(int index), struct failure *failure) {
    char names[512] = "";
    size_t used = 0;
    for (int i = 0; name(i) && used < sizeof names; i++)
        used += snprintf(names + used, sizeof names - used, "%s, ", name(i));
    return REFUSE(failure, "--%s takes %sor all, not '%.*s'", option, names, (int)length, text);
}

bool list_of_names(const char *option, const char *text, const char *(*name)(int index),
                   struct list *list, struct failure *failure) {
    list->count = 0;
    do {
        size_t length = strcspn(text, ",");
        int before = list->count;
        for (int i = 0; name(i); i++)
            if ((is_word(text, length, name(i)) || is_word(text, length, "all")) &&
                !append(option, list, i, failure))
                return false;
        if (list->count == before)
            return refuse_name(option, text, length, name, failure);
        text += length;
    } while (skip(&text, ','));
    return true;
}

/* A status with its cause. Internal functions return false after they have filled one in. */
#ifndef SL_ERROR_H
#define SL_ERROR_H

#include <stdbool.h>

#include <shardloss/context.h>

enum { SL_MESSAGE_BYTES = 320 };

typedef struct sl_error {
    shardloss_status status;
    char message[SL_MESSAGE_BYTES];
} sl_error;

/* Keeps the first failure, since later ones tend to follow from it. */
void sl_set_error(sl_error *error, shardloss_status status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Both are false, to be returned. */
#define sl_fail(...) (sl_set_error(__VA_ARGS__), false)
#define sl_invalid(error, ...) sl_fail(error, SHARDLOSS_INVALID_ARGUMENT, __VA_ARGS__)

static inline void sl_clear_error(sl_error *error) {
    error->status = SHARDLOSS_OK;
    error->message[0] = '\0';
}

#endif

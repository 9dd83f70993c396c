#include "src/device/opencl/signals.h"

#include <pthread.h>
#include <signal.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct sigaction kept[SIGSYS + 1];

void sl_keep_handlers(void) {
    pthread_mutex_lock(&lock);
    for (int number = 1; number <= SIGSYS; number++)
        sigaction(number, NULL, &kept[number]);
}

void sl_restore_handlers(void) {
    for (int number = 1; number <= SIGSYS; number++) {
        struct sigaction now;
        if (sigaction(number, NULL, &now) == 0 && now.sa_handler != kept[number].sa_handler)
            sigaction(number, &kept[number], NULL);
    }
    pthread_mutex_unlock(&lock);
}

#include "train/signals.h"

#include <signal.h>
#include <stdatomic.h>

#include "files/draft.h"

/* If several arrive, the last in this list is the one reported. */
static const struct {
    const char *name;
    int number;
    bool may_be_ignored; /* by whoever starts the run, as nohup and a script's & do */
} stops[] = {
    {"SIGPIPE", SIGPIPE, false}, {"SIGHUP", SIGHUP, true},    {"SIGXCPU", SIGXCPU, false},
    {"SIGUSR2", SIGUSR2, false}, {"SIGUSR1", SIGUSR1, false}, {"SIGINT", SIGINT, true},
    {"SIGTERM", SIGTERM, false},
};
enum { STOPS = sizeof stops / sizeof *stops };

static atomic_bool caught[NSIG];

/* timeout(1) signals the process and then its group, far quicker than anyone presses a key. */
static bool is_second_interrupt(void) {
    enum { ECHO_MS = 20 };
    static atomic_llong first_ms;
    long long now_ms = (long long)(seconds_now() * 1e3), earlier_ms = 0;
    return !atomic_compare_exchange_strong(&first_ms, &earlier_ms, now_ms) &&
           now_ms - earlier_ms > ECHO_MS;
}

static void note(int number) {
    if (number == SIGINT && is_second_interrupt())
        drafts_discard_and_die(number);
    caught[number] = true;
}

void signals_catch(void) {
    for (int i = 0; i < STOPS; i++) {
        struct sigaction old, action = {.sa_handler = note, .sa_flags = SA_RESTART};
        sigaction(stops[i].number, NULL, &old);
        if (!stops[i].may_be_ignored || old.sa_handler != SIG_IGN)
            sigaction(stops[i].number, &action, NULL);
    }
}

/* Ranks get a signal at different moments, and some may not get it. */
const char *signals_caught(const struct job *job) {
    int last = STOPS - 1;
    while (last >= 0 && !caught[stops[last].number])
        last--;
    WITH_DEADLINE(job, "the check for signals",
                  MPI_Allreduce(MPI_IN_PLACE, &last, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD));
    return last >= 0 ? stops[last].name : NULL;
}

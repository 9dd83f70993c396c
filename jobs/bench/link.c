#include "bench/link.h"

#include <math.h>

#include "bench/tensor.h"

/* Both large sizes need a handshake, so the difference of their times is transfer alone. */
enum { SMALL = 8, LARGE = 1 << 17, LARGER = 1 << 20 };
enum { ROUNDS = 3, SMALL_EXCHANGES = 8 };

/* All ranks send at once, as in a collective, and to the far half, which is on another host if any
 * is. Returns the seconds of one exchange in the best round. */
static double time_exchange(struct team *team, char *buffer, int bytes, int exchanges) {
    int rank = team->info.rank, ranks = team->info.ranks;
    int to = (rank + ranks / 2) % ranks, from = (rank + ranks - ranks / 2) % ranks;
    double best = INFINITY;
    for (int round = 0; round < ROUNDS; round++) {
        double start = seconds_now();
        job_deadline(team->job, "the measurement of the link");
        for (int i = 0; i < exchanges; i++)
            MPI_Sendrecv(buffer, bytes, MPI_BYTE, to, 0, buffer + bytes, bytes, MPI_BYTE, from, 0,
                         team->comm, MPI_STATUS_IGNORE);
        job_deadline(team->job, NULL);
        double seconds = (seconds_now() - start) / exchanges;
        team_reduce(team, &seconds, 1, MPI_MAX);
        best = fmin(best, seconds);
    }
    return best;
}

bool link_measure(struct team *team) {
    team->hop_seconds = team->bytes_per_second = NAN;
    if (team->info.ranks == 1)
        return true;
    struct arena arena = {.team = team};
    char *buffer = arena_alloc(&arena, 2, LARGER);
    bool ok = team_agree(team);
    if (ok) {
        team->hop_seconds = time_exchange(team, buffer, SMALL, SMALL_EXCHANGES);
        double larger = time_exchange(team, buffer, LARGER, 1);
        double transfer = larger - time_exchange(team, buffer, LARGE, 1);
        team->bytes_per_second = transfer > 0 ? (LARGER - LARGE) / transfer : LARGER / larger;
    }
    arena_release(&arena);
    return ok;
}

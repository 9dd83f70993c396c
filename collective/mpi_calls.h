/* All of the library's MPI calls. A build without MPI has only these types. */
#ifndef SL_MPI_CALLS_H
#define SL_MPI_CALLS_H

#include "collective/packet.h"

/* On a slow link, up to this many ranks send to each other directly: one hop, where a tree takes
 * two for each doubling. */
enum { SL_MOST_DIRECT_RANKS = 16 };

typedef struct sl_mpi {
    int rank, ranks;
    char failure[256]; /* MPI's words for the latest one */
#ifndef SHARDLOSS_WITHOUT_MPI
    MPI_Comm comm;
    MPI_Datatype packet_type;
    MPI_Op merge;
    MPI_Request requests[2 * SL_MOST_DIRECT_RANKS];
    int pending; /* of those */
#endif
} sl_mpi;

/* Those that start something return at once, and `test` then tells when it is done. */
typedef struct sl_mpi_calls {
    /* Checks the caller's communicator, and sets the rank and the count of ranks. */
    bool (*inspect)(sl_mpi *mpi, const void *comm, sl_error *error);
    bool (*start_duplicate)(sl_mpi *mpi, const void *comm);
    bool (*prepare)(sl_mpi *mpi); /* once the duplicate exists */
    void (*close)(sl_mpi *mpi);

    bool (*start_gather)(sl_mpi *mpi, const void *mine, void *all, size_t bytes);
    /* The same in one hop, to the other ranks only. It sends just the first `used` bytes. */
    bool (*start_exchange)(sl_mpi *mpi, const void *mine, size_t used, void *all, size_t bytes);
    bool (*start_merge)(sl_mpi *mpi, sl_packet *packets, int64_t count);
    bool (*start_sum)(sl_mpi *mpi, const float *mine, float *sums, size_t count);
    bool (*test)(sl_mpi *mpi, bool *done);
} sl_mpi_calls;

extern const sl_mpi_calls sl_mpi_transport;

#endif

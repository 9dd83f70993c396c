#include "collective/mpi_calls.h"

#include <stdio.h>

static bool succeeded(sl_mpi *mpi, int code) {
    if (code == MPI_SUCCESS)
        return true;
    char text[MPI_MAX_ERROR_STRING] = "";
    int length = 0;
    MPI_Error_string(code, text, &length);
    (void)snprintf(mpi->failure, sizeof mpi->failure, "%.*s", length, text);
    return false;
}

static MPI_Request *only_request(sl_mpi *mpi) {
    mpi->pending = 1;
    return mpi->requests;
}

static bool is_running(void) {
    int started = 0, finished = 0;
    MPI_Initialized(&started);
    MPI_Finalized(&finished);
    return started && !finished;
}

static bool inspect(sl_mpi *mpi, const void *given, sl_error *error) {
    MPI_Comm comm = *(const MPI_Comm *)given;
    int inter = 0;
    if (!is_running())
        return sl_invalid(error, "a communicator was given, but MPI is not initialised");
    if (comm == MPI_COMM_NULL || MPI_Comm_test_inter(comm, &inter) != MPI_SUCCESS || inter)
        return sl_invalid(error, "the communicator is null or an intercommunicator");
    MPI_Comm_rank(comm, &mpi->rank);
    MPI_Comm_size(comm, &mpi->ranks);
    return true;
}

static bool start_duplicate(sl_mpi *mpi, const void *comm) {
    return succeeded(mpi, MPI_Comm_idup(*(const MPI_Comm *)comm, &mpi->comm, only_request(mpi)));
}

/* NOLINTNEXTLINE(readability-non-const-parameter): MPI fixes the signature. */
static void merge_operation(void *from, void *into, int *count, MPI_Datatype *type) {
    (void)type;
    for (int i = 0; i < *count; i++)
        sl_packet_merge((sl_packet *)into + i, (sl_packet *)from + i);
}

static bool prepare(sl_mpi *mpi) {
    return succeeded(mpi, MPI_Comm_set_errhandler(mpi->comm, MPI_ERRORS_RETURN)) &&
           succeeded(mpi, MPI_Type_contiguous(sizeof(sl_packet), MPI_BYTE, &mpi->packet_type)) &&
           succeeded(mpi, MPI_Type_commit(&mpi->packet_type)) &&
           succeeded(mpi, MPI_Op_create(merge_operation, 1, &mpi->merge));
}

static void close_mpi(sl_mpi *mpi) {
    if (!is_running())
        return;
    MPI_Op_free(&mpi->merge);
    MPI_Type_free(&mpi->packet_type);
    MPI_Comm_free(&mpi->comm);
}

static bool start_gather(sl_mpi *mpi, const void *mine, void *all, size_t bytes) {
    return succeeded(mpi, MPI_Iallgather(mine, (int)bytes, MPI_BYTE, all, (int)bytes, MPI_BYTE,
                                         mpi->comm, only_request(mpi)));
}

static bool start_exchange(sl_mpi *mpi, const void *mine, size_t used, void *all, size_t bytes) {
    int code = MPI_SUCCESS;
    mpi->pending = 0;
    for (int apart = 1; apart < mpi->ranks && code == MPI_SUCCESS; apart++) {
        int other = (mpi->rank + apart) % mpi->ranks;
        code = MPI_Irecv((char *)all + other * bytes, (int)bytes, MPI_BYTE, other, 0, mpi->comm,
                         &mpi->requests[mpi->pending++]);
        if (code == MPI_SUCCESS)
            code = MPI_Isend(mine, (int)used, MPI_BYTE, other, 0, mpi->comm,
                             &mpi->requests[mpi->pending++]);
    }
    return succeeded(mpi, code);
}

static bool start_merge(sl_mpi *mpi, sl_packet *packets, int64_t count) {
    return succeeded(mpi, MPI_Iallreduce(MPI_IN_PLACE, packets, (int)count, mpi->packet_type,
                                         mpi->merge, mpi->comm, only_request(mpi)));
}

static bool start_sum(sl_mpi *mpi, const float *mine, float *sums, size_t count) {
    return succeeded(mpi, MPI_Iallreduce(mine, sums, (int)count, MPI_FLOAT, MPI_SUM, mpi->comm,
                                         only_request(mpi)));
}

static bool test(sl_mpi *mpi, bool *done) {
    int flag = 0, code = MPI_Testall(mpi->pending, mpi->requests, &flag, MPI_STATUSES_IGNORE);
    *done = flag;
    return succeeded(mpi, code);
}

const sl_mpi_calls sl_mpi_transport = {inspect,     start_duplicate, prepare,
                                       close_mpi,   start_gather,    start_exchange,
                                       start_merge, start_sum,       test};

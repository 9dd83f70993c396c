/* Starting and ending MPI, with its own leaks hidden from the sanitizer. */
#ifndef TESTS_MPI_SESSION_H
#define TESTS_MPI_SESSION_H

#include <mpi.h>
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
#endif

static inline void start_mpi(int *argc, char ***argv) {
    int provided;
#ifdef __SANITIZE_ADDRESS__
    __lsan_disable();
#endif
    MPI_Init_thread(argc, argv, MPI_THREAD_MULTIPLE, &provided);
#ifdef __SANITIZE_ADDRESS__
    __lsan_enable();
#endif
}

static inline void end_mpi(void) {
#ifdef __SANITIZE_ADDRESS__
    /* Afterwards MPI's plug-ins are unloaded, and what they kept would count as lost. */
    __lsan_do_leak_check();
#endif
    MPI_Finalize();
}

#endif

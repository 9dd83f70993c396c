# `make check` runs the C tests. To add a program, list it in C_TESTS.
# tests/launch runs it at 1, 2, 3 and 5 ranks. One that needs other conditions goes in
# RUN_BY_SCRIPTED_TESTS, with a script in SCRIPTED_TESTS.
C_TESTS = \
    tests/context/choice \
    tests/context/context \
    tests/context/no_device \
    tests/context/released \
    tests/context/wrong_gpu
RUN_BY_SCRIPTED_TESTS = \
    tests/context/one_kernel \
    tests/faults/endurance \
    tests/faults/failing_rank \
    tests/faults/same_bits \
    tests/faults/silent_rank
SCRIPTED_TESTS = \
    tests/context/bad_cache.sh \
    tests/context/empty_cache.sh \
    tests/faults/algorithms.sh \
    tests/faults/faults.sh \
    tests/install.sh

TEST_EXTENSIONS = .sh
LOG_COMPILER = $(srcdir)/tests/launch
AM_TESTS_ENVIRONMENT = export MAKE='$(MAKE)' libdir='$(libdir)' includedir='$(includedir)';
EXTRA_DIST += $(SCRIPTED_TESTS) tests/launch tests/run jobs/demo jobs/local-mpi.sh jobs/setup.sh \
    jobs/examples/loss.c tests/support/leaks.supp

check_LTLIBRARIES = tests/libsupport.la
if CAN_TEST
check_PROGRAMS += $(C_TESTS) $(RUN_BY_SCRIPTED_TESTS)
TESTS += $(C_TESTS) $(SCRIPTED_TESTS)
else
check-local:
	@echo "The tests need MPI and cmocka (libcmocka-dev): install them, and configure again." >&2; exit 1
endif

tests_libsupport_la_CPPFLAGS = $(AM_CPPFLAGS) $(CMOCKA_CFLAGS)
tests_libsupport_la_SOURCES = \
    tests/support/contexts.c tests/support/contexts.h \
    tests/support/cuda.c tests/support/cuda.h \
    tests/support/harness.c tests/support/harness.h \
    tests/support/memory.c tests/support/memory.h \
    tests/support/mpi_session.h \
    tests/support/numbers.c tests/support/numbers.h \
    tests/support/random.c tests/support/random.h \
    tests/support/shards.c tests/support/shards.h \
    tests/support/tensor.c tests/support/tensor.h

# Serves every program that sets no _LDADD of its own, which is to say the tests.
LDADD = tests/libsupport.la libshardloss.la $(CMOCKA_LIBS) $(MPI_LIBS) $(OPENCL_LIBS) -lm

INTERPOSE = tests/support/interpose.c tests/support/interpose.h
INTERPOSE_LINKING = -static \
    -Wl,--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=aligned_alloc,--wrap=posix_memalign \
    -Wl,--wrap=dlsym

# These replace some of OpenCL's functions, which the library looks up by name.
tests_context_choice_LDFLAGS = -export-dynamic
tests_context_wrong_gpu_LDFLAGS = -export-dynamic
tests_context_released_SOURCES = tests/context/released.c tests/context/released.h

# A program that is not named here has one source: its own name with .c.
tests_faults_failing_rank_SOURCES = tests/faults/failing_rank.c $(INTERPOSE)
tests_faults_failing_rank_LDFLAGS = $(INTERPOSE_LINKING)
tests_faults_silent_rank_SOURCES = tests/faults/silent_rank.c $(INTERPOSE)
tests_faults_silent_rank_LDFLAGS = $(INTERPOSE_LINKING)

include tests/cuda/local.mk
include tests/data/local.mk
include tests/loss/local.mk
include tests/training/local.mk
include tests/walker/local.mk

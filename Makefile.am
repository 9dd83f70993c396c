ACLOCAL_AMFLAGS = -I .autotools

AM_CPPFLAGS = -I$(srcdir)/include $(MPI_CFLAGS) $(OPENCL_CFLAGS) -DCL_TARGET_OPENCL_VERSION=120
AM_CFLAGS = -std=c11 -pthread -Wall -Wextra -Wshadow -Wstrict-prototypes -Wformat=2

bin_PROGRAMS =
check_PROGRAMS =
TESTS =
BUILT_SOURCES =
CLEANFILES =
EXTRA_DIST =

include src/local.mk
include jobs/local.mk
include tests/local.mk

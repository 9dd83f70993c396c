ACLOCAL_AMFLAGS = -I .autotools

AM_CPPFLAGS = -I$(srcdir)/include $(MPI_CFLAGS) $(OPENCL_CFLAGS) -DCL_TARGET_OPENCL_VERSION=120
AM_CFLAGS = -std=c11 -pthread -Wall -Wextra -Wshadow -Wstrict-prototypes -Wformat=2 $(WERROR)

bin_PROGRAMS =
check_PROGRAMS =
TESTS =
BUILT_SOURCES =
CLEANFILES =
EXTRA_DIST = CHANGELOG.md README.md docs

pkgconfigdir = $(libdir)/pkgconfig
nodist_pkgconfig_DATA = src/shardloss.pc

include src/local.mk
if WITH_PROGRAM
include jobs/local.mk
endif
include tests/local.mk

# What clang-tidy, run from the top of the source tree, needs to read any of the C files.
LINT_CPPFLAGS = -Iinclude -I. -Isrc -Ijobs -I$(abs_builddir) -I$(abs_builddir)/src \
    $(JANSSON_CFLAGS) $(CMOCKA_CFLAGS)
.PHONY: lint-flags
lint-flags:
	@printf '%s\n' $(DEFS) $(LINT_CPPFLAGS) $(AM_CPPFLAGS) $(CPPFLAGS) $(AM_CFLAGS)

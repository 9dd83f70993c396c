EXTRA_PROGRAMS = shardloss

shardloss_CPPFLAGS = $(AM_CPPFLAGS) -I$(srcdir)/jobs $(JANSSON_CFLAGS)
# The loops that convert and fill whole tensors need it, and -O2 leaves it out.
shardloss_CFLAGS = $(AM_CFLAGS) -ftree-vectorize
shardloss_LDADD = $(lib_LTLIBRARIES) $(JANSSON_LIBS) $(MPI_LIBS) $(OPENCL_LIBS) -lm

shardloss_SOURCES = \
    jobs/cli/commands.h \
    jobs/cli/info.c \
    jobs/cli/job.c jobs/cli/job.h \
    jobs/cli/json.h \
    jobs/cli/main.c \
    jobs/cli/options.c jobs/cli/options.h \
    jobs/cli/random.c jobs/cli/random.h \
    jobs/cli/ranks.c jobs/cli/ranks.h \
    jobs/files/failure.c jobs/files/failure.h \
    jobs/files/numbers.c jobs/files/numbers.h

include jobs/bench/local.mk

bin_PROGRAMS += shardloss

shardloss_CPPFLAGS = $(AM_CPPFLAGS) -I$(srcdir)/jobs $(JANSSON_CFLAGS) $(ZLIB_CFLAGS)
# The loops that convert and fill whole tensors need it, and -O2 leaves it out.
shardloss_CFLAGS = $(AM_CFLAGS) -ftree-vectorize
shardloss_LDADD = $(lib_LTLIBRARIES) $(JANSSON_LIBS) $(ZLIB_LIBS) $(MPI_LIBS) -lm

shardloss_SOURCES = \
    jobs/cli/batch.c jobs/cli/batch.h \
    jobs/cli/commands.h \
    jobs/cli/evaluation.c jobs/cli/evaluation.h \
    jobs/cli/info.c \
    jobs/cli/job.c jobs/cli/job.h \
    jobs/cli/json.c jobs/cli/json.h \
    jobs/cli/loss.c \
    jobs/cli/loss_options.c jobs/cli/loss_options.h \
    jobs/cli/main.c \
    jobs/cli/options.c jobs/cli/options.h \
    jobs/cli/outputs.c jobs/cli/outputs.h \
    jobs/cli/progress.c jobs/cli/progress.h \
    jobs/cli/random.c jobs/cli/random.h \
    jobs/cli/ranks.c jobs/cli/ranks.h \
    jobs/cli/targets.c jobs/cli/targets.h \
    jobs/files/block.c jobs/files/block.h \
    jobs/files/draft.c jobs/files/draft.h \
    jobs/files/failure.c jobs/files/failure.h \
    jobs/files/file.c jobs/files/file.h \
    jobs/files/layout.c jobs/files/layout.h \
    jobs/files/npy.c jobs/files/npy.h \
    jobs/files/numbers.c jobs/files/numbers.h \
    jobs/files/safetensors.c jobs/files/safetensors.h \
    jobs/files/tensor.c jobs/files/tensor.h \
    jobs/files/tiling.c jobs/files/tiling.h

include jobs/bench/local.mk
include jobs/train/local.mk

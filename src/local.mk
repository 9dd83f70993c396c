lib_LTLIBRARIES = libshardloss.la
include_HEADERS = include/shardloss.h
pkginclude_HEADERS = include/shardloss/context.h include/shardloss/loss.h

libshardloss_la_SOURCES = \
    collective/agreement.c collective/agreement.h \
    collective/group.c collective/group.h \
    collective/packet.c collective/packet.h \
    collective/records.h \
    src/basics.c src/basics.h \
    src/call.h \
    src/check.c src/check.h \
    src/context.c src/context.h \
    src/copy.h \
    src/device/buffer.c \
    src/device/device.c src/device/device.h \
    src/device/kernel.c \
    src/device/pocl.c src/device/pocl.h \
    src/error.c src/error.h \
    src/lists.c src/lists.h \
    src/loss.c \
    src/options.c src/options.h \
    src/placement.c src/placement.h \
    src/plan.c src/plan.h \
    src/rows.c src/rows.h \
    src/run.c src/run.h \
    src/saved.c src/saved.h \
    src/shard.c src/shard.h \
    src/tensor.c src/tensor.h \
    src/tile.c src/tile.h \
    src/topk.c \
    src/workspace.c src/workspace.h

libshardloss_la_CPPFLAGS = $(AM_CPPFLAGS) -I$(srcdir)
# A fused multiply-add would make the merge of records depend on their order.
libshardloss_la_CFLAGS = $(AM_CFLAGS) -fvisibility=hidden -ffp-contract=off
libshardloss_la_LDFLAGS = -version-info 0:0:0 -no-undefined
libshardloss_la_LIBADD = $(MPI_LIBS) $(OPENCL_LIBS) -lm

kernel_sources = \
    kernels/emit.cl \
    kernels/entries.cl \
    kernels/factors.cl \
    kernels/job.h \
    kernels/math.cl \
    kernels/record.h \
    kernels/rows.cl \
    kernels/scan.cl \
    kernels/storage.cl \
    kernels/topk.cl \
    kernels/unit.cl \
    kernels/vector.cl

EXTRA_DIST += $(kernel_sources) kernels/embed.sh
BUILT_SOURCES += kernels/embedded.h
CLEANFILES += kernels/embedded.h

kernels/embedded.h: $(kernel_sources) kernels/embed.sh
	$(AM_V_GEN)$(MKDIR_P) kernels && \
	    (cd $(srcdir) && $(SHELL) kernels/embed.sh $(kernel_sources)) > $@.tmp && mv $@.tmp $@

include src/data/local.mk
include src/training/local.mk

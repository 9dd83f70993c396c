lib_LTLIBRARIES = libshardloss.la
include_HEADERS = include/shardloss.h
pkginclude_HEADERS = include/shardloss/context.h

libshardloss_la_SOURCES =
libshardloss_la_CPPFLAGS = $(AM_CPPFLAGS) -I$(srcdir)
# A fused multiply-add would make the merge of records depend on their order.
libshardloss_la_CFLAGS = $(AM_CFLAGS) -fvisibility=hidden -ffp-contract=off
# So that the loops marked `omp simd` vectorise. No result changes, and no OpenMP runtime is linked.
libshardloss_la_CFLAGS += -fopenmp-simd -fno-math-errno -fno-trapping-math
libshardloss_la_LDFLAGS = -version-info 1:0:1 -no-undefined
libshardloss_la_LIBADD = $(MPI_LIBS) -lm

kernel_sources = kernels/portable.h

EXTRA_DIST += $(kernel_sources) kernels/embed.sh
BUILT_SOURCES += kernels/embedded.h
CLEANFILES += kernels/embedded.h

kernels/embedded.h: $(kernel_sources) kernels/embed.sh
	$(AM_V_GEN)$(MKDIR_P) kernels && \
	    (cd $(srcdir) && $(SHELL) kernels/embed.sh $(kernel_sources)) > $@.tmp && mv $@.tmp $@

include collective/local.mk
include src/base/local.mk
include src/context/local.mk
include src/data/local.mk
include src/device/local.mk
include src/loss/local.mk
include src/start/local.mk
include src/training/local.mk

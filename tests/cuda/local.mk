# The stand-in for NVIDIA's driver and NVRTC. -rpath makes them shared, though nothing installs them.
standin_libraries = tests/cuda/driver/libcuda.la tests/cuda/nvrtc/libnvrtc.la
check_LTLIBRARIES += $(standin_libraries)
.PHONY: standin
standin: tests/cuda/nvrtc/embedded.h
	$(MAKE) $(AM_MAKEFLAGS) $(standin_libraries)

tests_cuda_driver_libcuda_la_SOURCES = \
    tests/cuda/driver/core.c \
    tests/cuda/driver/driver.h \
    tests/cuda/driver/memory.c \
    tests/cuda/driver/modules.c \
    tests/cuda/driver/streams.c \
    tests/cuda/driver/threads.c \
    tests/cuda/image.h \
    tests/cuda/standin.h
tests_cuda_driver_libcuda_la_LDFLAGS = -rpath /nowhere -version-info 1

tests_cuda_nvrtc_libnvrtc_la_SOURCES = tests/cuda/nvrtc/nvrtc.c
tests_cuda_nvrtc_libnvrtc_la_LDFLAGS = -rpath /nowhere -version-info 13

standin_texts = tests/cuda/image.h tests/cuda/nvrtc/builtins.hpp tests/cuda/nvrtc/compile.py
BUILT_SOURCES += tests/cuda/nvrtc/embedded.h
CLEANFILES += tests/cuda/nvrtc/embedded.h
tests/cuda/nvrtc/embedded.h: $(standin_texts) kernels/embed.sh
	$(AM_V_GEN)$(MKDIR_P) $(@D) && \
	    (cd $(srcdir) && $(SHELL) kernels/embed.sh $(standin_texts)) > $@.tmp && mv $@.tmp $@

EXTRA_DIST += $(standin_texts) tests/cuda/on-standin

# The programs that also run with SHARDLOSS_DEVICE=cuda, on the stand-in or on a GPU.
CUDA_TESTS = \
    tests/cuda/streams \
    tests/context/context \
    tests/data/events \
    tests/data/multiplex \
    tests/data/transfer \
    tests/loss/bits \
    tests/loss/cases \
    tests/loss/differences \
    tests/loss/queued \
    tests/loss/random \
    tests/loss/refusals \
    tests/training/adamw \
    tests/training/linear \
    tests/training/queued \
    tests/training/sample \
    tests/walker/select
AM_TESTS_ENVIRONMENT += export CUDA_TESTS='$(CUDA_TESTS)';

RUN_BY_SCRIPTED_TESTS += tests/cuda/streams tests/cuda/strictness
SCRIPTED_TESTS += tests/cuda/start.sh tests/cuda/suite.sh tests/cuda/toolkit.sh
tests_cuda_streams_SOURCES = tests/cuda/streams.c $(DATA_COMMON)

distclean-local: distclean-cuda
.PHONY: distclean-cuda
distclean-cuda:
	rm -rf tests/cuda/cache tests/cuda/packages

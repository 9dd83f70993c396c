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

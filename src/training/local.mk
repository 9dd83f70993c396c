pkginclude_HEADERS += include/shardloss/training.h

libshardloss_la_SOURCES += \
    src/device/blas.h \
    src/device/clblast.c \
    src/device/convert.c \
    src/device/matrix.c src/device/matrix.h \
    src/device/onednn.c \
    src/training/active.c \
    src/training/adamw.c \
    src/training/layer.h \
    src/training/layer_check.c \
    src/training/linear.c \
    src/training/products.c \
    src/training/sizes.c \
    src/training/reach.c src/training/reach.h \
    src/training/workspace.c src/training/workspace.h

libshardloss_la_CPPFLAGS += $(CLBLAST_CFLAGS)
# For the loops marked `omp simd`. It links no OpenMP runtime.
libshardloss_la_CFLAGS += -fopenmp-simd
libshardloss_la_LIBADD += $(CLBLAST_LIBS) $(DNNL_LIBS)

kernel_sources += kernels/training/adamw.cl kernels/training/convert.cl kernels/training/training.h

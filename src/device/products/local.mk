libshardloss_la_SOURCES += \
    src/device/products/algebra.h \
    src/device/products/blas.c src/device/products/blas.h \
    src/device/products/clblast.c \
    src/device/products/cublas.c src/device/products/cublas_api.h \
    src/device/products/matrix.c src/device/products/matrix.h \
    src/device/products/onednn.c \
    src/device/products/rowwise.c \
    src/device/products/workers.c

libshardloss_la_CPPFLAGS += $(CLBLAST_CFLAGS)

kernel_sources += \
    kernels/training/matrix.cl \
    kernels/training/matrix_jobs.h \
    kernels/training/matrix_runs.h

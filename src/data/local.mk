pkginclude_HEADERS += include/shardloss/data.h

libshardloss_la_SOURCES += \
    src/data/copy.h \
    src/data/move.c \
    src/data/multiplex.c \
    src/data/rearrange.c \
    src/data/routing.c src/data/routing.h \
    src/data/task.c src/data/task.h \
    src/data/transfer.c

kernel_sources += \
    kernels/data/copy.cl \
    kernels/data/cpu_runs.cl \
    kernels/data/data.h \
    kernels/data/gpu_runs.cl \
    kernels/data/multiplex.cl \
    kernels/data/pieces.cl \
    kernels/data/transpose.cl

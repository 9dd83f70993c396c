pkginclude_HEADERS += include/shardloss/data.h

libshardloss_la_SOURCES += \
    src/data/move.c \
    src/data/mover.h \
    src/data/multiplex.c \
    src/data/rearrange.c \
    src/data/routing.c src/data/routing.h \
    src/data/task.c src/data/task.h \
    src/data/transfer.c \
    src/device/event.c src/device/event.h \
    src/device/layout.c src/device/layout.h \
    src/device/staging.c src/device/staging.h

kernel_sources += \
    kernels/copy.cl \
    kernels/data.h \
    kernels/multiplex.cl \
    kernels/runs.cl \
    kernels/transpose.cl

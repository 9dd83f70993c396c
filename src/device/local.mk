libshardloss_la_SOURCES += \
    src/device/backend.h \
    src/device/device.c src/device/device.h \
    src/device/event.c src/device/event.h \
    src/device/kernel.c \
    src/device/layout.c src/device/layout.h \
    src/device/memory.c \
    src/device/transfer.c src/device/transfer.h \
    src/device/cuda/backend.c \
    src/device/cuda/cache.c src/device/cuda/cache.h \
    src/device/cuda/compiler.c src/device/cuda/compiler.h \
    src/device/cuda/cuda.c src/device/cuda/cuda.h \
    src/device/cuda/declarations.h \
    src/device/cuda/kernel.c \
    src/device/cuda/memory.c \
    src/device/cuda/state.h \
    src/device/cuda/transfer.c \
    src/device/opencl/backend.c \
    src/device/opencl/kernel.c \
    src/device/opencl/open.c \
    src/device/opencl/opencl.c src/device/opencl/opencl.h \
    src/device/opencl/pocl.c src/device/opencl/pocl.h \
    src/device/opencl/pocl_cache.c src/device/opencl/pocl_cache.h \
    src/device/opencl/queue.c src/device/opencl/queue.h \
    src/device/opencl/signals.c src/device/opencl/signals.h \
    src/device/opencl/staging.c src/device/opencl/staging.h \
    src/device/opencl/state.h

libshardloss_la_SOURCES += \
    src/device/buffer.c \
    src/device/device.c src/device/device.h \
    src/device/event.c src/device/event.h \
    src/device/kernel.c \
    src/device/layout.c src/device/layout.h \
    src/device/pocl.c src/device/pocl.h \
    src/device/staging.c src/device/staging.h

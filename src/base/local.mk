libshardloss_la_SOURCES += \
    src/base/basics.c src/base/basics.h \
    src/base/error.c src/base/error.h \
    src/base/folders.c src/base/folders.h \
    src/base/library.c src/base/library.h \
    src/base/tensor.c src/base/tensor.h

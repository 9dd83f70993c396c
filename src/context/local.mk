libshardloss_la_SOURCES += \
    src/context/context.c src/context/context.h \
    src/context/placement.c src/context/placement.h

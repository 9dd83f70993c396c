pkginclude_HEADERS += include/shardloss/training.h

libshardloss_la_SOURCES += \
    src/training/adamw.c src/training/adamw.h \
    src/training/check.c \
    src/training/gathered.c \
    src/training/gradients.c \
    src/training/layer.c src/training/layer.h \
    src/training/linear.c \
    src/training/logits.c \
    src/training/plan.c \
    src/training/reach.c src/training/reach.h \
    src/training/sample.c \
    src/training/scale.c \
    src/training/teacher.c

include src/device/products/local.mk

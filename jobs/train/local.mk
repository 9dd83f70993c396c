shardloss_SOURCES += \
    jobs/cli/train.c \
    jobs/train/array.c jobs/train/array.h \
    jobs/train/checkpoint.c jobs/train/checkpoint.h \
    jobs/train/dataset.c jobs/train/dataset.h \
    jobs/train/log.c jobs/train/log.h \
    jobs/train/model.c jobs/train/model.h \
    jobs/train/settings.c jobs/train/settings.h \
    jobs/train/trainer.c jobs/train/trainer.h

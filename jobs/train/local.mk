shardloss_SOURCES += \
    jobs/cli/train.c \
    jobs/train/array.c jobs/train/array.h \
    jobs/train/checkpoint.c jobs/train/checkpoint.h \
    jobs/train/dataset.c jobs/train/dataset.h \
    jobs/train/folder.c jobs/train/folder.h \
    jobs/train/log.c jobs/train/log.h \
    jobs/train/model.c jobs/train/model.h \
    jobs/train/model_file.c jobs/train/model_file.h \
    jobs/train/origin.c jobs/train/origin.h \
    jobs/train/sampler.c jobs/train/sampler.h \
    jobs/train/settings.c jobs/train/settings.h \
    jobs/train/signals.c jobs/train/signals.h \
    jobs/train/trainer.c jobs/train/trainer.h

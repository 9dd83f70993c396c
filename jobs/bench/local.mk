shardloss_SOURCES += \
    jobs/bench/baseline.c jobs/bench/baseline.h \
    jobs/bench/batch.c jobs/bench/batch.h jobs/bench/batch_fill.c \
    jobs/bench/bench.c \
    jobs/bench/case.h \
    jobs/bench/data_ops.c \
    jobs/bench/floor.c jobs/bench/floor.h jobs/bench/passes.c jobs/bench/passes.h \
    jobs/bench/linear_op.c \
    jobs/bench/link.c jobs/bench/link.h \
    jobs/bench/list.c jobs/bench/list.h \
    jobs/bench/loss_ops.c \
    jobs/bench/measure.c jobs/bench/measure.h \
    jobs/bench/ops.c \
    jobs/bench/reference.c jobs/bench/reference.h \
    jobs/bench/report.c jobs/bench/report.h \
    jobs/bench/settings.c jobs/bench/settings.h \
    jobs/bench/team.c jobs/bench/team.h \
    jobs/bench/tensor.c jobs/bench/tensor.h \
    jobs/bench/wrong.c

EXTRA_DIST += jobs/bench/plot.py

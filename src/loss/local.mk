pkginclude_HEADERS += include/shardloss/loss.h include/shardloss/queued.h

libshardloss_la_SOURCES += \
    src/loss/call.h \
    src/loss/check.c src/loss/check.h \
    src/loss/lists.c src/loss/lists.h \
    src/loss/loss.c \
    src/loss/options.c src/loss/options.h \
    src/loss/plan.c src/loss/plan.h \
    src/loss/rows.c src/loss/rows.h \
    src/loss/run.c src/loss/run.h \
    src/loss/saved.c src/loss/saved.h \
    src/loss/shard.c src/loss/shard.h \
    src/loss/tile.c src/loss/tile.h \
    src/loss/topk.c \
    src/loss/workspace.c src/loss/workspace.h

kernel_sources += \
    kernels/cpu/emit.cl \
    kernels/cpu/entries.cl \
    kernels/cpu/factors.cl \
    kernels/cpu/math.cl \
    kernels/cpu/rows.cl \
    kernels/cpu/scan.cl \
    kernels/cpu/storage.cl \
    kernels/cpu/topk.cl \
    kernels/cpu/unit.cl \
    kernels/cpu/vector.cl \
    kernels/job.h \
    kernels/record.h

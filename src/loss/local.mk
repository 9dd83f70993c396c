pkginclude_HEADERS += include/shardloss/loss.h include/shardloss/queued.h

libshardloss_la_SOURCES += \
    kernels/host.h \
    src/loss/blocking.c \
    src/loss/call.h \
    src/loss/check.c src/loss/check.h \
    src/loss/cpu_walker.c \
    src/loss/driver.c src/loss/driver.h \
    src/loss/exchange.c src/loss/exchange.h \
    src/loss/launch.c src/loss/launch.h \
    src/loss/memory.c src/loss/memory.h \
    src/loss/options.c src/loss/options.h \
    src/loss/plan.c src/loss/plan.h \
    src/loss/queued.c \
    src/loss/reach.c src/loss/reach.h \
    src/loss/shard.c src/loss/shard.h \
    src/loss/steps.c src/loss/steps.h \
    src/loss/walker.h

kernel_sources += \
    kernels/agreement.h \
    kernels/batch.h \
    kernels/cpu/emit.cl \
    kernels/cpu/entries.cl \
    kernels/cpu/pairs.cl \
    kernels/cpu/scan.cl \
    kernels/cpu/select.cl \
    kernels/cpu/storage.cl \
    kernels/cpu/strips.cl \
    kernels/cpu/unit.cl \
    kernels/cpu/vector.cl \
    kernels/cpu/walk.cl \
    kernels/element.h \
    kernels/finish.cl \
    kernels/job.h \
    kernels/list.h \
    kernels/logarithm.h \
    kernels/power.h \
    kernels/prepare.cl \
    kernels/real.h \
    kernels/record.h \
    kernels/rows.h \
    kernels/scalar.h \
    kernels/tables.h \
    kernels/terms.h \
    kernels/transform.h

include src/loss/gpu.mk

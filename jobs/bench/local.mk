shardloss_SOURCES += \
    jobs/bench/baseline.c jobs/bench/baseline.h \
    jobs/bench/batch.c jobs/bench/batch.h jobs/bench/batch_fill.c \
    jobs/bench/bench.c \
    jobs/bench/case.h \
    jobs/bench/data_ops.c \
    jobs/bench/floor.h jobs/bench/floor_device.c jobs/bench/floor_host.c \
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

# For the floor of the op `linear`.
shardloss_CPPFLAGS += $(CLBLAST_CFLAGS)
shardloss_LDADD += $(CLBLAST_LIBS) $(DNNL_LIBS)

BUILT_SOURCES += jobs/bench/floor.cl.inc
CLEANFILES += jobs/bench/floor.cl.inc
jobs/bench/floor.cl.inc: jobs/bench/floor.cl
	$(AM_V_GEN)$(MKDIR_P) $(@D) && \
	    od -An -v -td1 $(srcdir)/jobs/bench/floor.cl | sed 's/[0-9][0-9]*/&,/g' >$@

EXTRA_DIST += \
    jobs/bench/floor.cl \
    jobs/bench/plot.py

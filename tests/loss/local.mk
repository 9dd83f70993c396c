C_TESTS += \
    tests/loss/queued \
    tests/loss/random \
    tests/loss/cases \
    tests/loss/bits \
    tests/loss/differences \
    tests/loss/refusals \
    tests/loss/large \
    tests/loss/costs
RUN_BY_SCRIPTED_TESTS += jobs/examples/queued
SCRIPTED_TESTS += tests/loss/example.sh tests/loss/oclgrind.sh tests/loss/routes.sh

tests_libsupport_la_SOURCES += \
    tests/loss/batch.c tests/loss/batch.h \
    tests/loss/reference.c tests/loss/reference.h \
    tests/loss/route.c tests/loss/route.h \
    tests/loss/trial.c tests/loss/trial.h

tests_loss_random_SOURCES = tests/loss/random.c tests/loss/sweep.c tests/loss/sweep.h
tests_loss_costs_SOURCES = tests/loss/costs.c $(INTERPOSE)
tests_loss_costs_LDFLAGS = $(INTERPOSE_LINKING)
tests_loss_queued_SOURCES = tests/loss/queued.c $(INTERPOSE)
tests_loss_queued_LDFLAGS = $(INTERPOSE_LINKING)

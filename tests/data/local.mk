C_TESTS += tests/data/transfer tests/data/multiplex tests/data/events
RUN_BY_SCRIPTED_TESTS += jobs/examples/two_heads
SCRIPTED_TESTS += tests/data/oclgrind.sh tests/data/example.sh

DATA_COMMON = tests/data/common.c tests/data/common.h
tests_data_transfer_SOURCES = tests/data/transfer.c $(DATA_COMMON)
tests_data_multiplex_SOURCES = tests/data/multiplex.c $(DATA_COMMON)
tests_data_events_SOURCES = tests/data/events.c $(DATA_COMMON) $(INTERPOSE)
tests_data_events_LDFLAGS = $(INTERPOSE_LINKING)

C_TESTS += tests/training/linear tests/training/faults tests/training/adamw

tests_training_linear_SOURCES = tests/training/linear.c tests/training/layer.c tests/training/layer.h
tests_training_linear_CPPFLAGS = $(AM_CPPFLAGS) -I$(srcdir)
tests_training_faults_SOURCES = tests/training/faults.c tests/training/layer.c $(INTERPOSE)
tests_training_faults_LDFLAGS = $(INTERPOSE_LINKING)

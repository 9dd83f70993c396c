C_TESTS += tests/walker/select
RUN_BY_SCRIPTED_TESTS += tests/walker/accesses
SCRIPTED_TESTS += tests/walker/accesses.sh tests/walker/budgets.sh
EXTRA_DIST += \
    tests/walker/budgets.py \
    tests/walker/meter.cpp \
    tests/walker/nvidia.py \
    tests/walker/programs.py \
    tests/walker/requirements.txt
CLEANFILES += tests/walker/meter.so
tests_walker_accesses_SOURCES = tests/walker/accesses.c tests/walker/meter.h

clean-local: clean-walker-tools
.PHONY: clean-walker-tools
clean-walker-tools:
	rm -rf tests/walker/tools

# -rpath makes it shared, though nothing installs it.
check_LTLIBRARIES += tests/support/oclgrind_llvm.la
tests_support_oclgrind_llvm_la_LDFLAGS = -module -avoid-version -rpath /nowhere

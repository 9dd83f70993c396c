C_TESTS += \
    tests/training/adamw \
    tests/training/faults \
    tests/training/linear \
    tests/training/queued \
    tests/training/sample
SCRIPTED_TESTS += tests/training/cublas.sh tests/training/example.sh tests/training/products.sh
EXTRA_DIST += tests/training/cublas_api.c

layer_sources = \
    tests/training/layer.c tests/training/layer.h \
    tests/training/layer_call.c \
    tests/training/layer_check.c

tests_training_linear_SOURCES = tests/training/linear.c $(layer_sources)
tests_training_queued_SOURCES = tests/training/queued.c $(layer_sources)
tests_training_faults_SOURCES = tests/training/faults.c $(layer_sources) $(INTERPOSE)
tests_training_faults_LDFLAGS = $(INTERPOSE_LINKING)

# It lies beside the stand-in for the driver, where tests/cuda/on-standin has the loader look.
standin_libraries += tests/cuda/driver/libcublas.la
tests_cuda_driver_libcublas_la_SOURCES = tests/training/cublas.c
tests_cuda_driver_libcublas_la_LIBADD = tests/cuda/driver/libcuda.la
tests_cuda_driver_libcublas_la_LDFLAGS = -rpath /nowhere -version-info 13

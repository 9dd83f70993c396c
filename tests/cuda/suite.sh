#!/usr/bin/env bash
# The C tests on the CUDA back end, with the stand-in for NVIDIA's driver.
set -eu
export RANKS="1 2"
status=0
RANKS=1 "${srcdir:?}/tests/cuda/on-standin" . "$srcdir/tests/launch" tests/cuda/strictness || status=1
for program in ${CUDA_TESTS:?}; do
    "$srcdir/tests/cuda/on-standin" . "$srcdir/tests/launch" "$program" || status=1
done
exit "$status"

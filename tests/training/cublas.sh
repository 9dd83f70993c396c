#!/usr/bin/env bash
# The library's declarations of cuBLAS, against the header of an installed CUDA toolkit. PyPI has
# that header only in a wheel of hundreds of megabytes, so without a toolkit this is skipped.
set -eu
headers=${CUDA_HOME:-/usr/local/cuda}/include
[[ -f $headers/cublas_api.h ]] || exit 77
cc -fsyntax-only -DCUBLASAPI= -I"$headers" -I"${srcdir:?}" "$srcdir/tests/training/cublas_api.c"
echo "ok - cublas_declarations_match_the_toolkit"

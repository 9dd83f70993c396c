#!/usr/bin/env bash
# The gpu shape on a simulated device, which reports races and stray accesses on stderr.
set -eu
command -v oclgrind >/dev/null || exit 77
export SHARDLOSS_KERNEL_SHAPE=gpu SHARDLOSS_TEST_SMALL=1 SHARDLOSS_TUNE=GROUP=16
export OCLGRIND_PLUGINS=$PWD/tests/support/.libs/oclgrind_llvm.so
export UNDER="oclgrind --build-options -DSIMULATED --data-races --uniform-writes --check-api"
RANKS=2 "${srcdir:?}/tests/launch" tests/loss/random
RANKS=1 "$srcdir/tests/launch" tests/training/adamw
RANKS=2 "$srcdir/tests/launch" tests/training/linear every_kernel

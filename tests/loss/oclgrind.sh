#!/usr/bin/env bash
# The gpu shape on a simulated device, which reports races and stray accesses on stderr.
set -eu
command -v oclgrind >/dev/null || exit 77
export SHARDLOSS_KERNEL_SHAPE=gpu SHARDLOSS_TEST_SMALL=1
RANKS=2 UNDER="oclgrind --data-races --uniform-writes --check-api" \
    "${srcdir:?}/tests/launch" tests/loss/random

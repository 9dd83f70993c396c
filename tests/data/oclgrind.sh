#!/usr/bin/env bash
# Both shapes on a simulated device, which reports races and stray accesses on stderr.
set -eu
command -v oclgrind >/dev/null || exit 77
export SHARDLOSS_TEST_SMALL=1 RANKS=1 UNDER="oclgrind --data-races --uniform-writes --check-api"
"${srcdir:?}/tests/launch" tests/data/transfer
"$srcdir/tests/launch" tests/data/multiplex

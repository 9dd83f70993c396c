#!/usr/bin/env bash
# Many ranks build one kernel at once, on an empty cache. Unguarded, PoCL before 6.0 fails about
# one such start in six.
set -eu
caches=$(mktemp -d)
trap 'rm -rf "$caches"' EXIT
for start in 1 2 3 4; do
    POCL_CACHE_DIR=$caches/$start SHARDLOSS_KERNEL_SHAPE=cpu RANKS=8 \
        "${srcdir:?}/tests/launch" tests/faults/same_bits by_allreduce
done

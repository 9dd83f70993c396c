#!/usr/bin/env bash
# Runs accesses.c on a simulated device, with the groups of a real GPU and with meter.cpp counting.
set -eu
command -v oclgrind >/dev/null || exit 77
export METER=$PWD/tests/walker/meter.so SHARDLOSS_KERNEL_SHAPE=gpu SHARDLOSS_TUNE=GROUP=512
g++ -O1 -fPIC -shared -fno-rtti -DCL_TARGET_OPENCL_VERSION=120 -o "$METER" \
    "${srcdir:?}/tests/walker/meter.cpp" -loclgrind
plugins=$METER:tests/support/.libs/oclgrind_llvm.so
RANKS=1 UNDER="oclgrind --data-races --uniform-writes --local-mem-size 49152 --plugins $plugins" \
    "$srcdir/tests/launch" tests/walker/accesses

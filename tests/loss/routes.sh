#!/usr/bin/env bash
# The loss's tests again, through the queued calls. tests/loss/random draws its own routes.
set -eu
for program in cases differences large; do
    SHARDLOSS_TEST_ROUTE=steps RANKS=2 "${srcdir:?}/tests/launch" "tests/loss/$program"
    SHARDLOSS_TEST_ROUTE=enqueue RANKS=1 "$srcdir/tests/launch" "tests/loss/$program"
done

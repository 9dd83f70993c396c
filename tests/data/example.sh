#!/usr/bin/env bash
# The example's rows have losses of ln 1000 from one head, and of ln 100 from the other.
set -euo pipefail
for ranks in 1 3; do
    diff <(RANKS=$ranks "${srcdir:?}/tests/launch" jobs/examples/two_heads | grep -v '^# RANKS') - <<END
step 0: 6.9078 4.6052 6.9078 4.6052
step 1: 4.6052 6.9078 4.6052 6.9078
step 2: 6.9078 4.6052 6.9078 4.6052
END
    echo "ok - two_heads_on_${ranks}_ranks"
done

#!/usr/bin/env bash
# The example's logits are zeros: its loss is ln 1000, and a label's gradient (1/1000 - 1) / 4.
set -euo pipefail
for ranks in 1 3; do
    diff <(RANKS=$ranks "${srcdir:?}/tests/launch" jobs/examples/queued | grep -v '^# RANKS') - <<END
loss 6.9078, gradient at the first label -0.24975
END
    echo "ok - queued_example_on_${ranks}_ranks"
done

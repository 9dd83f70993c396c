#!/usr/bin/env bash
# Ranks that fail or fall silent, threads, and a long run.
set -eu
launch=${srcdir:?}/tests/launch
RANKS="2 3" "$launch" tests/faults/failing_rank
RANKS=3 "$launch" tests/faults/silent_rank
RANKS=2 "$launch" tests/faults/endurance

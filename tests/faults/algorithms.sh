#!/usr/bin/env bash
# Right results, with the same bits on all ranks, at up to 32 ranks and under each of Open MPI's
# algorithms for MPI_Iallreduce: ring, binomial tree, Rabenseifner's and recursive doubling.
set -euo pipefail
export SHARDLOSS_KERNEL_SHAPE=cpu
launch=("${srcdir:?}/tests/launch" tests/faults/same_bits)
RANKS="5 32" "${launch[@]}"

log=$(mktemp)
trap 'rm -f "$log"' EXIT
for algorithm in 1 2 3 4; do
    echo "# coll_libnbc_iallreduce_algorithm=$algorithm"
    OMPI_MCA_coll_libnbc_iallreduce_algorithm=$algorithm RANKS="4 5" "${launch[@]}" by_allreduce |
        tee -a "$log"
done

# Open MPI ignores a setting that does not apply, so each run must show merges of its own.
if (($(grep '^# merges' "$log" | sort -u | wc -l) != 8)); then
    echo "not ok - each algorithm merges in its own way"
    exit 1
fi
echo "ok - each algorithm merges in its own way"

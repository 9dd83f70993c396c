#!/usr/bin/env bash
# Right results, with the same bits on all ranks, at 32 ranks and under each of Open MPI's
# allreduce algorithms: libnbc's serve MPI_Iallreduce, and tuned's MPI_Allreduce.
set -eu
export SHARDLOSS_KERNEL_SHAPE=cpu
launch=("${srcdir:?}/tests/launch" tests/faults/same_bits)
RANKS=32 "${launch[@]}"

export OMPI_MCA_coll_tuned_use_dynamic_rules=1
for choice in libnbc_iallreduce_algorithm={1..4} tuned_allreduce_algorithm={1..6}; do
    echo "# coll_$choice"
    env "OMPI_MCA_coll_$choice" RANKS="4 5" "${launch[@]}"
done

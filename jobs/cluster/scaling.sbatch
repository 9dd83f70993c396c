#!/bin/bash
# Strong and weak scaling of the loss, beside the three-allreduce schedule, from one rank up to all.
#   sbatch --nodes=8 --ntasks-per-node=4 --gpus-per-node=4 scaling.sbatch [BENCH_OPTION]...
# Options replace the defaults below. The results go to scaling-JOB.csv, a line as each is ready.
# Environment: SHARDLOSS (the program, if it is not on PATH), SLURM_MPI_TYPE (default pmix).
#SBATCH --job-name=shardloss-scaling
#SBATCH --output=scaling-%j.log
#SBATCH --time=30
#SBATCH --exclusive
set -euo pipefail

program=${SHARDLOSS:-shardloss}
ranks=${SLURM_NTASKS:?give sbatch --ntasks or --ntasks-per-node}
export SLURM_MPI_TYPE=${SLURM_MPI_TYPE:-pmix}
# Since Slurm 22.05, srun does not take --cpus-per-task from the job.
launch=(srun --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" --cpu-bind=cores --kill-on-bad-exit)

counts=1:$ranks
((!(ranks & (ranks - 1)))) || counts+=,$ranks

"${launch[@]}" "$program" info
"${launch[@]}" "$program" bench --op loss-grad,three-allreduce --dtype bf16 --rows 32,2048 \
    --vocab 128256 --ranks "$counts" --scaling all --csv "$@" >"scaling-$SLURM_JOB_ID.csv"

#!/bin/bash
# Trains a classifier, over as many time limits as that takes.
#   sbatch --nodes=4 --ntasks-per-node=4 --gpus-per-node=4 train.sbatch FOLDER [TRAIN_OPTION]...
# The checkpoint, the metrics and the weights go to FOLDER, which all nodes must see. Two minutes
# before the limit the ranks save and stop, and the job goes back in the queue. A job that finds a
# checkpoint resumes it, on however many ranks it has.
# Environment: SHARDLOSS (the program, if it is not on PATH), SLURM_MPI_TYPE (default pmix).
#SBATCH --job-name=shardloss-train
#SBATCH --output=train-%j.log
#SBATCH --open-mode=append
#SBATCH --time=4:00:00
#SBATCH --signal=USR1@120
#SBATCH --requeue
set -euo pipefail

program=${SHARDLOSS:-shardloss}
folder=${1:?name a folder for the checkpoint}
shift
export SLURM_MPI_TYPE=${SLURM_MPI_TYPE:-pmix}
# Since Slurm 22.05, srun does not take --cpus-per-task from the job.
launch=(srun --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" --cpu-bind=cores --kill-on-bad-exit)

options=(--checkpoint "$folder" --metrics "$folder/metrics.jsonl"
    --save-weights "$folder/weights.safetensors")
[[ ! -e $folder/checkpoint.safetensors ]] || options+=(--resume)

mkdir -p "$folder"
"${launch[@]}" "$program" train "${options[@]}" "$@" | tee "$folder/latest.log"
if grep -q 'stopped_by.*SIGUSR1' "$folder/latest.log"; then
    scontrol requeue "$SLURM_JOB_ID"
fi

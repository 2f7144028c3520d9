#!/usr/bin/env bash
# Trains under Slurm, and goes back into the queue for as long as steps remain:
#
#   sbatch --nodes=4 --gpus-per-node=8 examples/slurm.sh job.toml --mesh.fsdp=8
#
# The arguments go to trainer, which must be on PATH. The run folder must be on a shared disk.
#
#SBATCH --job-name=trainer
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive
#SBATCH --time=04:00:00
# Five minutes to finish a step and save it. Slurm may send the signal up to a minute early.
#SBATCH --signal=TERM@300
#SBATCH --requeue
#SBATCH --open-mode=append
set -u

readonly stopped_with_checkpoint=75

# Slurm may signal this script as well, which has to outlive the save.
trap : TERM

# The first host to end is not to have the others killed, which would hide their exit code.
srun --kill-on-bad-exit=0 trainer "$@" --workers="${SLURM_GPUS_ON_NODE:-1}"
status=$?

# A job that was cancelled has saved too, but is no longer running, and is to stay cancelled.
if ((status == stopped_with_checkpoint)) &&
  [[ $(squeue --noheader --format=%T --jobs="$SLURM_JOB_ID") == RUNNING ]]; then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"

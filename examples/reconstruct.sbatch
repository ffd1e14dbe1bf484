#!/bin/bash
# Restores a run on four GPUs. If the time runs out, submit it again, and it resumes.
#SBATCH --nodes=1 --ntasks-per-node=4 --gpus-per-node=4 --cpus-per-task=8 --mem-per-cpu=1G --time=00:30:00 --requeue
srun insitu-sr reconstruct run.bp -o full.h5 --memory 8GB

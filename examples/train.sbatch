#!/bin/bash
# Trains on four GPUs. If the time runs out, submit it again, and it resumes.
#SBATCH --nodes=1 --ntasks-per-node=4 --gpus-per-node=4 --cpus-per-task=8 --time=04:00:00 --requeue
srun insitu-sr train series.h5 -o model.safetensors --arch doubleunet --iterations 20000

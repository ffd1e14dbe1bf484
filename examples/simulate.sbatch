#!/bin/bash
# A simulation that writes a run.
#SBATCH --nodes=2 --ntasks-per-node=32 --time=01:00:00
srun python convection.py run.bp --size 512

#!/bin/bash
#SBATCH --nodes=1 --ntasks-per-node=2 --cpus-per-task=4 --gpus-per-node=2
#SBATCH --time=04:00:00 --signal=USR1@120 --requeue --open-mode=append
# sbatch examples/fit.sbatch --data.path=features.csv
srun --kill-on-bad-exit=1 stocklstm fit --config configs/v100.yaml --ckpt_path=last \
  --trainer.devices="$SLURM_NTASKS_PER_NODE" --trainer.num_nodes="$SLURM_NNODES" "$@"

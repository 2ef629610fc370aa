# FoMo-FD's ablation of the horizon K: the next frame against the published 4 steps, and their neighbours.
#   fdjax sweep configs/sweeps/horizon.yaml --train DEMOS --dev ROLLOUTS --slurm
config: paper
grid:
  model.horizon: [1, 2, 4, 8]
seeds: [0, 1, 2]
slurm: {gpus: 1, cpus: 8, memory_gb: 64}

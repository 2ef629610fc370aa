# FoMo-FD's ablation of the actions, and of each of the two ways in which they reach the world model.
#   fdjax sweep configs/sweeps/actions.yaml --train DEMOS --dev ROLLOUTS --slurm
config: paper
cases:
  with actions: {}
  cross-attention only: {model.modulation: false}
  modulation only: {model.cross_attention: false}
  no actions: {model.cross_attention: false, model.modulation: false}
seeds: [0, 1, 2]
slurm: {gpus: 1, cpus: 8, memory_gb: 64}

# FoMo-FD's ablation of the camera. The names are those of `fdjax sim`: put in your own.
#   fdjax sweep configs/sweeps/cameras.yaml --train DEMOS --dev ROLLOUTS --slurm
config: paper
grid:
  data.cameras: [[wrist], [fixed], [wrist, fixed]]
seeds: [0, 1, 2]
slurm: {gpus: 1, cpus: 8, memory_gb: 64}

# FoMo-FD's comparison of detectors. The forward error is another reading of the world model's run.
#   fdjax sweep configs/sweeps/baselines.yaml --train DEMOS --dev ROLLOUTS --slurm
config: paper
cases:
  inverse transport: {}
  forward error: {score.readout: forward}
  logpZO: {detector: logpzo}
  RND: {detector: rnd}
seeds: [0, 1, 2]
slurm: {gpus: 1, cpus: 8, memory_gb: 64}

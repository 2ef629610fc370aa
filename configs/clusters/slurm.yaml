# 64 GPUs, such as 8 nodes of 8, with 64 windows each. See slurm.sbatch.
# The schedule is a starting point: it has not been tuned at this batch.
preset: base
vae_train:
  steps: 2500
  batch: 1024
  learning_rate: 1.0e-3
  checkpoint_every: 500
train:
  steps: 10000
  batch: 4096
  learning_rate: 2.0e-3
  warmup: 1000
  checkpoint_every: 500
cluster:
  deterministic: true

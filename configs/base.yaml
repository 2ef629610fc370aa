# A larger model, for one GPU or more. Its detection has not been measured.
preset: base
trunk:
  weights: facebook/dinov2-with-registers-small
  image_size: 224
  blocks: [3, 6, 9]
  final_norm: true
vae:
  channels: 8
  width: 256
  depth: 4
  kernel: 7
  sample_gb: 16
vae_train:
  steps: 10000
  batch: 64
  learning_rate: 5.0e-4
  warmup: 200
  checkpoint_every: 500
  passes: 20
  keep_best: true
model:
  width: 256
  depth: 6
  heads: 4
  mlp: 1024
  action_depth: 2
  dropout: 0.1
train:
  steps: 30000
  batch: 64
  learning_rate: 5.0e-4
  warmup: 500
  checkpoint_every: 250
  passes: 30
  keep_best: true
  resident_gb: 8
compute:
  batch: 128

# FoMo-FD (arXiv 2607.27511) as published: the yardstick. Training it takes a GPU.
preset: paper
data:
  substeps: 1
trunk:
  weights: facebook/dinov2-with-registers-base
  image_size: 224
  blocks: [3, 6, 9, 12]
  final_norm: true
vae:
  channels: 8
  width: 384
  depth: 18
  kernel: 7
  layer_scale: 1.0e-6
  kl_weight: 0.01
  # The authors' 0.5 stands against a sum over 256 patches, and this loss is their mean.
  usage_weight: 0.001953125
  centred: false
  smooth: false
  sample_gb: 32
vae_train: &published
  steps: 40000
  batch: 32
  learning_rate: 1.0e-4
  final_learning_rate: 1.0e-6
  warmup: 0
  weight_decay: 1.0e-5
  checkpoint_every: 2000
model:
  layout: paper
  width: 504
  depth: 10
  heads: 8
  mlp: 2048
  dropout: 0.1
  action_depth: 2
  action_mlp: 512
  next_frame_weight: 0.5
  contrast_weight: 0
augment:
  retimed_share: 0
  relit_copies: 0
  noise: 0
train:
  <<: *published
  steps: 100000
  batch: 8
  resident_gb: 8
score:
  solver: kutta38
  steps: 1
  readout: published
compute:
  batch: 8

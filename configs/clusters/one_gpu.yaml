# One GPU: fdjax train DATASET --out RUN --config configs/clusters/one_gpu.yaml
preset: base
cluster:
  # A resumed run then ends on the same bits as an unbroken one, at a cost in speed.
  deterministic: true
  # Turn this on, or raise train.accumulate, if the GPU runs out of memory.
  rematerialise: false

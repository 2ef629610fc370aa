# A TPU VM, or a pod of up to 64 chips. Run the same command on every worker:
#
#   gcloud compute tpus tpu-vm ssh NAME --worker=all --command='FDJAX_CACHE=gs://BUCKET/cache \
#       fdjax train DATASET --out gs://BUCKET/RUN --config fdjax/configs/clusters/tpu_vm.yaml'
#
# The schedule is a starting point: it has not been tuned at this batch.
preset: base
vae_train:
  steps: 5000
  batch: 256
  # A spot VM may vanish before it can save.
  checkpoint_every: 500
train:
  steps: 15000
  batch: 512
  learning_rate: 1.0e-3
  checkpoint_every: 500

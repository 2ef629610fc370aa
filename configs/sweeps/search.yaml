# A random search for a new robot. It needs no failure: only successes that are not trained on.
#   fdjax sweep configs/sweeps/search.yaml --train DEMOS --episodes 0:40 --dev DEMOS --dev-episodes 40:
config: small
random:
  draws: 12
  settings:
    train.learning_rate: {low: 5e-4, high: 1e-2, log: true}
    model.width: [64, 96, 128]
    model.depth: {low: 1, high: 3}
rank_by: validate

"""train, validate, calibrate, score and evaluate, as plain functions over a run folder."""

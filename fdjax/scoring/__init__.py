"""Episodes to scores, in batches."""

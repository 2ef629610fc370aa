"""Episodes at the model's rate, and the batches of windows cut from them."""

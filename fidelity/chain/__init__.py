"""A chain of Gaussian processes that predicts a full training from whatever is known so far."""

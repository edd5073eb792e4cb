"""Cut a trained network down, with its weights, and teach what is left to answer as it did."""

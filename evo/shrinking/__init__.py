"""`evo.shrink` makes a space of a trained model's cuts, searches it, and trains the winner on."""

"""What `evoladder fit` does around its search: sizing, baselines and the last training."""

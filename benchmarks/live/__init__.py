"""Real training on two cores, ours beside Optuna's, for equal wall time with start-up included.

Each search is a fresh interpreter, so the modules that it imports are kept light.
"""

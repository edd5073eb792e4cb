"""Optuna objectives serve as evaluators. Optuna is imported only once an objective asks for it."""

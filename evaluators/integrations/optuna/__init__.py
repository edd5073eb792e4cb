"""Optuna objectives as evaluators. Nothing here imports Optuna until the objective asks for it."""

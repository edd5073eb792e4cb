"""Objectives as Optuna's users write them, which both tools run unchanged."""

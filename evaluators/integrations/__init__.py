"""Evaluators made of users' own commands, scripts, training calls and objectives."""

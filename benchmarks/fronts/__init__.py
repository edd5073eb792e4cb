"""Searches for a front, ours beside the peers', under the protocol of the other benchmarks.

A trace's values are rows of the table here: those that were fully trained.
"""

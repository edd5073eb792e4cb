"""Measurements of search quality and speed; each runs as `python -m benchmarks.NAME`."""

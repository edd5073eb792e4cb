"""The suites that `python -m benchmarks` runs, with one topic in each file."""

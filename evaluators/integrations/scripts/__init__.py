"""Run scripts that know nothing of the search, and read their metrics."""

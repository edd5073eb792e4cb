"""Measurements of search quality and speed. README.md has the commands and the figures."""

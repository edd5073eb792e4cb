"""Labelled images from wherever the user keeps them, split for a search."""

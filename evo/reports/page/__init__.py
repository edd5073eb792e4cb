"""The HTML report: one file, which loads nothing."""

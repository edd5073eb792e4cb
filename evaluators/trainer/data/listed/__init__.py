"""Files whose labels are listed in a CSV."""

"""`evoladder shrink` beside its rivals: the trained models, their data, and each method."""

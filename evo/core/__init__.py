"""The vocabulary of a search. It does no I/O, and imports no other part of `evo`."""

"""The scheduler: a state machine with no I/O, and the one door through which a search changes."""

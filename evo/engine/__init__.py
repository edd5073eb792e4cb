"""The scheduler, which is a state machine with no I/O, and the actors that drive it."""

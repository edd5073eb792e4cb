"""The run directory: its database, lock and checkpoints."""

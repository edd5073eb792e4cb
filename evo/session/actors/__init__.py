"""The tasks that drive a scheduler. Each owns its state, and talks only through mailboxes."""

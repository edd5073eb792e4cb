"""Hand over a search's winner as files that need nothing of this project."""

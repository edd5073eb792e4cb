"""What a search is asked to do: the config, its validation and its stored form."""

"""One invocation of a search: from a config and a directory to an ending."""

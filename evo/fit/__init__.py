"""`evoladder fit`: from data to an exported model, around a search that it sizes itself."""

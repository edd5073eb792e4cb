"""The data and the methods of the suite `fit`."""

"""The exceptions that end a search."""


class SearchFailed(RuntimeError):
    """All that was committed is kept, and the search can be resumed once the cause is mended."""

    exit_status = 1


class StopSearch(Exception):
    """A callback raises it to finish the search. Its message becomes the search's."""

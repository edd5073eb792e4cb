"""The error of a search that began, and could not go on."""


class SearchFailed(RuntimeError):
    """All that was committed is kept, and the search can be resumed once the cause is mended."""

"""The exceptions that end a search, with the remedy and exit status of each machine fault."""

from evo.core.messages import Cause


class SearchFailed(RuntimeError):
    """The search could not go on.

    All that was committed is kept, and it resumes once that is mended.
    """

    exit_status = 1


class StopSearch(Exception):
    """A callback raises this to finish the search. Its message becomes the search's."""


EXIT_STATUS = {
    Cause.DISK: 3,
    Cause.DIRECTORY: 4,
    Cause.HANDLES: 5,
    Cause.DEVICE: 6,
    Cause.CANCELLED: 7,
}
REMEDY = {
    Cause.DISK: "Make room, then resume. search.checkpoint_limit caps what checkpoints take.",
    Cause.DIRECTORY: "Whatever is left of the search resumes where it now is.",
    Cause.HANDLES: "Raise the limit with `ulimit -n`, or use fewer workers, then resume.",
    Cause.DEVICE: 'Mend that, or choose others with search.devices ("cpu" for none), then resume.',
    Cause.CANCELLED: (
        "Mend that, then resume. If it means that the candidate has failed, catch the "
        "CancelledError and raise another exception."
    ),
}


class MachineFault(SearchFailed):
    """The machine has failed the search, and no candidate is blamed."""

    def __init__(self, message: str, cause: Cause = Cause.DISK) -> None:
        super().__init__(message)
        self.cause = cause
        self.exit_status = EXIT_STATUS[cause]


def with_remedy(what: str | None, cause: Cause) -> str:
    separator = "\n" if "\n" in (what or "") else " "
    return f"{what}{separator}No candidate is blamed. {REMEDY[cause]}"

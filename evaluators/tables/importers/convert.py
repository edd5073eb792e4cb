"""Run a format's importer, and turn whatever a damaged file does to it into a message."""

from collections.abc import Callable
from functools import partial

from evaluators.errors import InputError, did_you_mean
from evaluators.tables.importers import nats, nb101, nb201, suite_zero, syne_tune, transnas
from evaluators.tables.importers.source import Imported, Selection, Source

FORMATS: dict[str, Callable[[Source, Selection], Imported]] = {
    "nats": nats.read,
    "nb201": nb201.read,
    "nb101": nb101.read,
    "suite-zero": suite_zero.read,
    "transnas-micro": partial(transnas.read, "transnas-micro"),
    "transnas-macro": partial(transnas.read, "transnas-macro"),
    "syne-tune": syne_tune.read,
}


def convert(format_name: str, source: Source, selection: Selection) -> Imported:
    """Read a benchmark's own file or folder, or raise InputError."""
    if format_name not in FORMATS:
        raise InputError(
            f"There is no format {format_name!r}.{did_you_mean(format_name, FORMATS)} "
            f"The formats are: {', '.join(FORMATS)}."
        )
    if not source.path.exists():
        raise InputError(f"There is no file or folder at {source.path}.")
    if not source.size():
        raise InputError(f"{source.path} is empty, or holds only folders.")
    try:
        return FORMATS[format_name](source, selection)
    except InputError:
        raise
    # A foreign file fails in any way at all: in a decompressor, a decoder, or by its structure.
    except Exception as error:
        cause = " ".join([*str(error).splitlines()[:1], *getattr(error, "__notes__", ())])
        raise InputError(
            f"{source.path} cannot be read as {format_name}. Is it cut short, or in another "
            f"format? ({type(error).__name__}: {cause[:200]})"
        ) from error

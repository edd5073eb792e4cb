"""NATS-Bench's topology space: one compressed pickle an architecture, in a folder or a tar."""

import bz2
import io
import re
import tarfile
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import IO

from evaluators.tables.importers.nb201_runs import RunCollector
from evaluators.tables.importers.pickles import load_pickle
from evaluators.tables.importers.source import Imported, Selection, Source

_ARCHITECTURE_FILE = re.compile(r"\d+\.pickle\.pbz2")
_MAX_PICKLE_BYTES = 64 << 20  # a real one has a third of a megabyte


def read(source: Source, selection: Selection) -> Imported:
    collector = RunCollector(source.path.name, selection)
    for name, file in _in_folder(source) if source.path.is_dir() else _in_tar(source):
        try:
            pickled = bz2.BZ2Decompressor().decompress(file.read(), _MAX_PICKLE_BYTES)
            collector.add(load_pickle(io.BytesIO(pickled)))
        except Exception as error:
            error.add_note(f"in {name}")
            raise
    return collector.result()


def _in_folder(source: Source) -> Iterator[tuple[str, IO[bytes]]]:
    for path in sorted(source.path.iterdir()):
        if _ARCHITECTURE_FILE.fullmatch(path.name):
            with source.open(path.name) as file:
                yield path.name, file


def _in_tar(source: Source) -> Iterator[tuple[str, IO[bytes]]]:
    with source.open() as archive, tarfile.open(fileobj=archive) as tar:
        for member in tar:
            name = PurePosixPath(member.name).name
            if _ARCHITECTURE_FILE.fullmatch(name) and (file := tar.extractfile(member)):
                yield name, file
        # To tarfile, a download that broke off between two members looks complete.
        tar.fileobj.seek(tar.offset)
        if tar.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise EOFError("the archive has no end marker")

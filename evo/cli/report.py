"""`evoladder report`."""

import argparse
import os
from pathlib import Path

from evaluators.errors import InputError
from evo.reports.page import is_a_report, render_page
from evo.store.directory import RunDirectory


def run(args: argparse.Namespace) -> int:
    out: Path = args.out.expanduser()
    if out.suffix.lower() not in (".html", ".htm"):  # so a slip cannot overwrite a search's files
        raise InputError(f"--out must name a file that ends in .html, not {out}")
    page = render_page(list(dict.fromkeys(map(RunDirectory.at, args.dirs))), args.samples)
    if out.is_file() and out.stat().st_size and not is_a_report(out):
        raise InputError(f"{out} exists, and is no report of evoladder's. Name another with --out.")
    _write_whole(out, page)
    print(f"Wrote {out}")
    return 0


def _write_whole(path: Path, page: str) -> None:
    draft = path.with_name(f".report.{os.getpid()}.part")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.write_text(page, encoding="utf-8", errors="backslashreplace")
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"cannot write {path}, which is unchanged: {error.strerror}") from None

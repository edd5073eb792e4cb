"""The commands that show results: `status`, `export`, `report` and `watch`.

The first two start quickly.
"""

import argparse
import json
import os
import shlex
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from dataclasses import asdict
from pathlib import Path
from typing import Any

from evaluators.csv_format import row_printer
from evaluators.errors import InputError
from evaluators.files import whole_file
from evo.reports.advice import quick_advice, summary
from evo.reports.run import refuse_without_optuna
from evo.store.directory import RunDirectory
from evo.store.reading import TRAINING_FIELDS, read_status, read_trainings


def status(args: argparse.Namespace) -> int:
    directory = RunDirectory.at(args.dir)
    found = read_status(directory)
    advice = quick_advice(directory, found)
    if args.json:
        print(json.dumps(asdict(found) | asdict(advice), indent=2, default=str))
    else:
        print(summary(found, advice))
    return 0


def export(args: argparse.Namespace) -> int:
    directory = RunDirectory.at(args.dir)
    if args.format == "optuna":
        if args.out is None or args.front:
            raise InputError("--format optuna writes the whole search to a file: give only --out")
        refuse_without_optuna()
        from evo.reports.optuna_study import write_study

        with _new_file(args.out) as draft:
            write_study(directory, draft)
        print(
            f"Wrote {args.out}. To see it: optuna-dashboard {shlex.quote(f'sqlite:///{args.out}')}"
        )
        return 0
    # Read first: a slow pipe must not keep the database's snapshot open.
    records = list(read_trainings(directory))
    if args.front:
        if records and "front" not in records[0]:
            raise InputError("--front needs a search with several objectives")
        records = [record for record in records if record["front"]]
    with ExitStack() as stack:
        if args.out:
            draft = stack.enter_context(_new_file(args.out))
            file = stack.enter_context(draft.open("w", encoding="utf-8", errors="backslashreplace"))
            stack.enter_context(redirect_stdout(file))
        _print_records(records, args.format)
    return 0


def _print_records(records: list[dict[str, Any]], form: str) -> None:
    if form == "json":
        print("[\n" + ",\n".join(map(json.dumps, records)) + "\n]")
        return
    columns = dict.fromkeys(TRAINING_FIELDS) | {name: None for r in records for name in r}
    print_row = row_printer()
    print_row(columns)
    for record in records:
        print_row(record.get(name) for name in columns)


@contextmanager
def _new_file(out: Path) -> Iterator[Path]:
    if os.path.lexists(out := out.expanduser()):
        raise InputError(f"{out} exists, and is left as it is. Name another with --out.")
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        with whole_file(out) as draft:
            yield draft
    except OSError as error:
        raise InputError(f"cannot write {out}: {error.strerror}") from None


def report(args: argparse.Namespace) -> int:
    from evo.reports.page.render import is_a_report, saved_page  # it loads numpy

    out: Path = args.out.expanduser()
    if out.suffix.lower() not in (".html", ".htm"):  # so a slip cannot overwrite a search's files
        raise InputError(f"--out must name a file that ends in .html, not {out}")
    page = saved_page(list(dict.fromkeys(map(RunDirectory.at, args.dirs))), args.samples)
    if out.is_file() and out.stat().st_size and not is_a_report(out):
        raise InputError(f"{out} exists, and is no report of evoladder's. Name another with --out.")
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        with whole_file(out) as draft:
            draft.write_text(page, encoding="utf-8", errors="backslashreplace")
    except OSError as error:
        raise InputError(f"cannot write {out}, which is unchanged: {error.strerror}") from None
    print(f"Wrote {out}")
    return 0


def watch(args: argparse.Namespace) -> int:
    from evo.reports.page.server import serve

    serve(list(dict.fromkeys(map(RunDirectory.at, args.dirs))), args.port, args.samples)
    return 0

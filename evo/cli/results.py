"""The commands that show results: `status`, `export` and `report`. The first two start quickly."""

import argparse
import json
from dataclasses import asdict
from pathlib import Path

from evaluators.csv_format import row_printer
from evaluators.errors import InputError
from evaluators.files import whole_file
from evo.reports.advice import quick_advice, summary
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
    # Read first: a slow pipe must not keep the database's snapshot open.
    records = list(read_trainings(RunDirectory.at(args.dir)))
    if args.front:
        if records and "front" not in records[0]:
            raise InputError("--front needs a search with several objectives")
        records = [record for record in records if record["front"]]
    if args.format == "json":
        print("[\n" + ",\n".join(map(json.dumps, records)) + "\n]")
        return 0
    columns = dict.fromkeys(TRAINING_FIELDS) | {name: None for r in records for name in r}
    print_row = row_printer()
    print_row(columns)
    for record in records:
        print_row(record.get(name) for name in columns)
    return 0


def report(args: argparse.Namespace) -> int:
    from evo.reports.page.render import is_a_report, render_page  # it loads matplotlib

    out: Path = args.out.expanduser()
    if out.suffix.lower() not in (".html", ".htm"):  # so a slip cannot overwrite a search's files
        raise InputError(f"--out must name a file that ends in .html, not {out}")
    page = render_page(list(dict.fromkeys(map(RunDirectory.at, args.dirs))), args.samples)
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

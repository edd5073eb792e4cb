"""`evoladder import` turns a benchmark's official file into a table."""

import argparse
import json
from functools import partial
from pathlib import Path

from rich.console import Console
from rich.progress import DownloadColumn, Progress

from evaluators.errors import InputError
from evaluators.tables import Table, read_table
from evaluators.tables.formats import check_destination, write_table
from evaluators.tables.importers import BenchmarkFile, Imported, Selection, convert, join
from evaluators.tables.importers.base import SEPARATE_RUNS


def run(args: argparse.Namespace) -> int:
    check_destination(args.out)
    if args.out.resolve() == args.source.resolve() or _is_part_of(args.out, args.source):
        raise InputError(f"--out {args.out} would overwrite the source. Choose another name.")
    other = read_table(args.join) if args.join else None
    imported = _convert_with_progress(args)
    if other is not None:
        imported = join(imported, other)
    write_table(imported.table, args.out)
    print(f"Wrote {args.out}: {len(imported.table):,} rows.")
    print(*_contents(imported.table), *imported.notes, _next_step(imported, args.out), sep="\n")
    return 0


def _is_part_of(out: Path, source: Path) -> bool:
    return out.exists() and out.resolve().parent == source.resolve()


def _convert_with_progress(args: argparse.Namespace) -> Imported:
    console = Console(stderr=True)
    layout = (*Progress.get_default_columns(), DownloadColumn())
    with Progress(*layout, console=console) as progress:
        task = progress.add_task("Reading", total=None)
        source = BenchmarkFile(args.source, partial(progress.advance, task))
        if args.source.exists():
            progress.update(task, total=source.size())
        return convert(args.format, source, Selection(args.dataset, args.schedule, args.seed))


def _contents(table: Table) -> list[str]:
    lines = [f"  {metric} at {_epochs(list(curve))}" for metric, curve in table.curves.items()]
    if table.proxies:
        lines.append(f"  proxies: {', '.join(table.proxies)}")
    return lines


def _epochs(epochs: list[int]) -> str:
    if len(epochs) > 4:
        return f"epochs {epochs[0]} to {epochs[-1]}"
    return f"epoch{'s' * (len(epochs) > 1)} {', '.join(map(str, epochs))}"


def _next_step(imported: Imported, out: Path) -> str:
    if imported.table.has_only_test_scores:
        return (
            "This table has only test scores, which a search must not select on. Join it to one "
            "with validation scores first: repeat the command with --join TABLE."
        )
    lines = ["To search it, put this in a config:"]
    if imported.space:
        lines += ["  [space]", f'  name = "{imported.space}"']
    lines += ["  [evaluator]", f"  table = {json.dumps(str(out), ensure_ascii=False)}"]
    if SEPARATE_RUNS in imported.table.columns.get("schedule", ()):
        lines.append("  resumable = false  # each epoch is the end of a separate run")
    return "\n".join(lines)

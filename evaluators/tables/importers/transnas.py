"""Import TransNAS-Bench-101's `.pth`, with every epoch's metrics for two spaces and seven tasks."""

from collections.abc import Mapping, Sequence
from typing import Any

from evaluators.architectures import NOTATIONS
from evaluators.tables import columns
from evaluators.tables.importers.base import (
    BenchmarkFile,
    Imported,
    Rows,
    Selection,
    choose,
    refuse_unused,
)
from evaluators.tables.importers.pickles import load_pth


def read(space: str, source: BenchmarkFile, selection: Selection) -> Imported:
    refuse_unused("--schedule", selection.schedule, "TransNAS-Bench-101 has one for each task")
    refuse_unused("--seed", selection.seed, "TransNAS-Bench-101 has only one")
    with source.open() as file:
        benchmark = load_pth(file)
    task = choose("--dataset", selection.dataset, benchmark["task_list"])
    rows = Rows(source.path.name)
    for arch, tasks in benchmark["data"][space.removeprefix("transnas-")].items():
        if task in tasks:
            figures = _figures(tasks[task], benchmark["metrics_dict"][task])
            rows.add(str(NOTATIONS[space](arch)), figures)
    return Imported(rows.take_table({"dataset": task}), space)


def _figures(run: Mapping[str, Any], metrics: Sequence[str]) -> dict[str, float]:
    figures = {
        columns.canonical(name): value
        for name, value in run["model_info"].items()
        if isinstance(value, int | float)
    }
    for metric in {*metrics, "time_elapsed"} & run["metrics"].keys():
        name = _column(metric)
        for epoch, value in enumerate(run["metrics"][metric], 1):
            if value is not None:
                figures[f"{name}@{epoch}"] = _number(value)
    return figures


def _number(value: Any) -> float:
    """The benchmark's own code writes a time as HH:MM:SS, whose hours run on past 24."""
    if not isinstance(value, str):
        return float(value)
    return sum(float(part) * 60**place for place, part in enumerate(reversed(value.split(":"))))


def _column(metric: str) -> str:
    if metric == "time_elapsed":
        return columns.SECONDS
    return columns.canonical(metric).replace("valid_", "val_").replace("_top1", "_acc")

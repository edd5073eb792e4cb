"""The training records that NATS-Bench and NAS-Bench-201 share."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import accumulate
from typing import Any

from evaluators.architectures import nb201
from evaluators.errors import InputError
from evaluators.tables.importers.rows import Rows
from evaluators.tables.importers.source import FINAL, Imported, Selection, choose

DATASETS = ("cifar10-valid", "cifar10", "cifar100", "ImageNet16-120")
SHORT, LONG = "12", "200"
_CELLS = 15_625

Record = Mapping[str, Any]


def held_out_split(dataset: str) -> str:
    """What the benchmark calls `ori-test`. Beyond CIFAR-10, it holds the validation half too."""
    return "test" if dataset in ("cifar10", "cifar10-valid") else "test_and_val"


class RunCollector:
    """Takes one architecture's records at a time, and keeps only the selected figures."""

    def __init__(self, source: str, selection: Selection) -> None:
        self._selection = selection
        self._dataset = choose("--dataset", selection.dataset, DATASETS, DATASETS[0])
        self._schedule = choose("--schedule", selection.schedule, (SHORT, LONG, FINAL), LONG)
        self._rows = Rows(source)
        self._seeds: dict[str, set[int]] = defaultdict(set)

    def add(self, by_schedule: Mapping[str, Record]) -> None:
        schedules = (SHORT, LONG) if self._schedule == FINAL else (self._schedule,)
        runs = [self._selected_runs(schedule, by_schedule[schedule]) for schedule in schedules]
        if not all(runs):
            return
        arch = str(nb201.parse(by_schedule[schedules[0]]["arch_str"]))
        for of_schedule in runs:
            for run in of_schedule:
                self._rows.add(arch, self._figures(run))

    def result(self) -> Imported:
        if self._seeds and not self._rows:
            seeds = "; ".join(f"{sorted(s)} for {name} epochs" for name, s in self._seeds.items())
            raise InputError(f"No architecture has those runs. {self._dataset} has seeds {seeds}.")
        table = self._rows.take_table(self._selection.labels(self._dataset, self._schedule))
        notes = []
        if len(table) < _CELLS:
            notes.append(f"The source has these runs for {len(table):,} of the {_CELLS:,} cells.")
        if self._dataset == "cifar10":
            notes.append("These runs had no validation set; --dataset cifar10-valid has one.")
        elif self._schedule == LONG and len(table.curves.get("val_acc", ())) == 1:
            notes.append("Only epoch 200 has val_acc; --schedule final adds the 12-epoch runs.")
        return Imported(table, "nb201", notes)

    def _selected_runs(self, schedule: str, record: Record) -> list[Record]:
        runs = {s: run for (name, s), run in record["all_results"].items() if name == self._dataset}
        self._seeds[schedule].update(runs)
        return [runs[seed] for seed in sorted(runs) if self._selection.seed in (None, seed)]

    def _figures(self, run: Record) -> dict[str, float]:
        last = len(run["train_acc1es"])
        figures = {
            f"{name}@{epoch}": value
            for name, epoch, value in self._curves(run)
            if self._schedule != FINAL or epoch == last
        }
        figures |= {"params_m": run["params"], "flops_m": run["flop"]}
        if run["latency"]:
            figures["latency_s"] = sum(run["latency"]) / len(run["latency"])
        return figures

    def _curves(self, run: Record) -> Iterable[tuple[str, int, float]]:
        """Each figure with its column and its epoch, which the source counts from 0."""
        for name, key in (("train_acc", "train_acc1es"), ("train_loss", "train_losses")):
            yield from ((name, epoch + 1, value) for epoch, value in run[key].items())
        times = run["train_times"] or {}
        for epoch, seconds in enumerate(accumulate(times[e] for e in range(len(times))), 1):
            yield "seconds", epoch, seconds
        splits = {"x-valid": "val", "x-test": "test", "ori-test": held_out_split(self._dataset)}
        for name, key in (("acc", "eval_acc1es"), ("loss", "eval_losses")):
            for label, value in run[key].items():
                split, epoch = label.split("@")
                yield f"{splits[split]}_{name}", int(epoch) + 1, value

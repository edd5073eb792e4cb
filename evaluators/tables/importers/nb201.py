"""Import NATS-Bench's topology space and NAS-Bench-201, which hold the same training records.

NATS-Bench has one compressed pickle for each architecture, in a folder or a tar. NAS-Bench-201's
`.pth` has them all in one pickle, which cannot be streamed.
"""

import bz2
import io
import re
import tarfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate
from pathlib import PurePosixPath
from typing import IO, Any

import psutil

from evaluators.architectures import nb201
from evaluators.errors import InputError
from evaluators.tables.importers.base import FINAL, BenchmarkFile, Imported, Rows, Selection, choose
from evaluators.tables.importers.pickles import load_pickle, load_pth

_ARCHITECTURE_FILE = re.compile(r"\d+\.pickle\.pbz2")
_MAX_PICKLE_BYTES = 64 << 20  # a real one has a third of a megabyte

# Python's objects take several times their pickle; users report six times for this file.
_LEAST_MEMORY_RATIO = 4

DATASETS = ("cifar10-valid", "cifar10", "cifar100", "ImageNet16-120")
SHORT, LONG = "12", "200"
_CELLS = 15_625

Record = Mapping[str, Any]


def read_nats(source: BenchmarkFile, selection: Selection) -> Imported:
    collector = RunCollector(source.path.name, selection)
    for name, file in _in_folder(source) if source.path.is_dir() else _in_tar(source):
        try:
            pickled = bz2.BZ2Decompressor().decompress(file.read(), _MAX_PICKLE_BYTES)
            collector.add(load_pickle(io.BytesIO(pickled)))
        except Exception as error:
            error.add_note(f"in {name}")
            raise
    return collector.result()


def _in_folder(source: BenchmarkFile) -> Iterator[tuple[str, IO[bytes]]]:
    for path in sorted(source.path.iterdir()):
        if _ARCHITECTURE_FILE.fullmatch(path.name):
            with source.open(path.name) as file:
                yield path.name, file


def _in_tar(source: BenchmarkFile) -> Iterator[tuple[str, IO[bytes]]]:
    with source.open() as archive, tarfile.open(fileobj=archive) as tar:
        for member in tar:
            name = PurePosixPath(member.name).name
            if _ARCHITECTURE_FILE.fullmatch(name) and (file := tar.extractfile(member)):
                yield name, file
        # To tarfile, a download that broke off between two members looks complete.
        tar.fileobj.seek(tar.offset)
        if tar.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise EOFError("the archive has no end marker")


def read_pth(source: BenchmarkFile, selection: Selection) -> Imported:
    collector = RunCollector(source.path.name, selection)
    if (needed := source.size() * _LEAST_MEMORY_RATIO) > psutil.virtual_memory().total:
        raise InputError(
            f"{source.path.name} must be loaded whole, which takes over {needed / 1e9:.0f} GB of "
            "memory. NATS-Bench has the same results, and streams: `evoladder import nats`."
        )
    with source.open() as file:
        benchmark = load_pth(file)
    for records in benchmark["arch2infos"].values():
        collector.add({SHORT: records["less"], LONG: records["full"]})
    return collector.result()


def held_out_split(dataset: str) -> str:
    """Name the benchmark's `ori-test`. Beyond CIFAR-10, it holds the validation half too."""
    return "test" if dataset in ("cifar10", "cifar10-valid") else "test_and_val"


class RunCollector:
    """This takes one architecture's records at a time, and keeps only the selected figures."""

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
        """Yield each figure with its column and its epoch. The source counts epochs from 0."""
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

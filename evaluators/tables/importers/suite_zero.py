"""Import NAS-Bench-Suite-Zero's JSON of zero-cost scores for NAS-Bench-201 and TransNAS."""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from evaluators.architectures import Architecture, nb201, transnas_macro, transnas_micro
from evaluators.errors import InputError
from evaluators.tables import columns
from evaluators.tables.importers.base import (
    BenchmarkFile,
    Imported,
    Rows,
    Selection,
    choose,
    refuse_unused,
)

_NB201_DATASETS = ("cifar10", "cifar100", "ImageNet16-120")
# The file calls all of these `val_accuracy`. On NAS-Bench-201 it is one seed's test accuracy.
# On TransNAS it is the validation score of the best epoch, not of the last.
_NB201_RESULT = "test_acc_one_seed@200"
_TRANSNAS_RESULTS = {
    "class_scene": "val_acc_best@25",
    "class_object": "val_acc_best@25",
    "room_layout": "val_neg_loss_best@25",
    "jigsaw": "val_acc_best@10",
    "segmentsemantic": "val_acc_best@30",
    "normal": "val_ssim_best@30",
    "autoencoder": "val_ssim_best@30",
}
_NOTATIONS: dict[str, Callable[[Sequence[int]], Architecture]] = {
    "nb201": nb201.from_naslib,
    "transnas-micro": transnas_micro.from_naslib,
    "transnas-macro": transnas_macro.from_naslib,
}
_FAILED = -1e8
_FAILED_SYNFLOW = -math.log(1e8)  # its logarithm was taken after the failure was marked


def read(source: BenchmarkFile, selection: Selection) -> Imported:
    refuse_unused("--schedule", selection.schedule, "Suite-Zero has only one")
    refuse_unused("--seed", selection.seed, "Suite-Zero has only one")
    with source.open() as file:
        dataset, records = _of_dataset(json.load(file), selection.dataset)
    indices = {key: [int(index) for index in key.strip("()").split(",")] for key in records}
    space = _space(dataset, list(indices.values()))
    result = _TRANSNAS_RESULTS.get(dataset or "", _NB201_RESULT)
    rows = Rows(source.path.name)
    for key, record in records.items():
        rows.add(str(_NOTATIONS[space](indices[key])), _figures(record, result))
    return Imported(rows.take_table({"dataset": dataset} if dataset else {}), space)


def _of_dataset(content: Mapping[str, Any], wanted: str | None) -> tuple[str | None, Any]:
    known = (*_NB201_DATASETS, *_TRANSNAS_RESULTS)
    if all(key.startswith("(") for key in content):  # an extract of one data set, unnamed
        return None if wanted is None else choose("--dataset", wanted, known), content
    datasets = [name for name in content if name in known]
    if not datasets:
        raise InputError(f"The file has none of Suite-Zero's data sets: {', '.join(known)}.")
    dataset = choose("--dataset", wanted, datasets)
    return dataset, content[dataset]


def _space(dataset: str | None, cells: list[list[int]]) -> str:
    if dataset not in _TRANSNAS_RESULTS:
        return "nb201"
    # A macro network has no zero but its padding; most micro cells break that or its other rules.
    unpadded = ([int(digit) for digit in "".join(map(str, cell)).rstrip("0")] for cell in cells)
    return "transnas-micro" if any(map(transnas_macro.problem_with, unpadded)) else "transnas-macro"


def _figures(record: Mapping[str, Any], result: str) -> dict[str, float]:
    proxies = {name: proxy for name, proxy in record.items() if isinstance(proxy, dict)}
    figures = {
        columns.canonical(columns.PROXY + name): _score(name, proxy["score"])
        for name, proxy in proxies.items()
    }
    figures[columns.PROXY_SECONDS] = sum(proxy["time"] for proxy in proxies.values())
    figures[result] = record["val_accuracy"]
    return figures


def _score(proxy: str, score: float) -> float:
    failed = score == _FAILED or (proxy == "synflow" and abs(score - _FAILED_SYNFLOW) < 1e-4)
    return math.nan if failed else score

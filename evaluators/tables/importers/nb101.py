"""NAS-Bench-101's TFRecord: one record for each cell, schedule and repeat."""

import binascii
import json
from collections import Counter, defaultdict
from functools import cache, lru_cache
from typing import Any

from google.protobuf import descriptor_pb2, message_factory

from evaluators.architectures import nb101
from evaluators.errors import InputError
from evaluators.tables.importers import tfrecord
from evaluators.tables.importers.rows import Rows
from evaluators.tables.importers.source import FINAL, Imported, Selection, Source, choose

_SCHEDULES = ("4", "12", "36", "108", FINAL)
_REPEATS = range(3)


def read(source: Source, selection: Selection) -> Imported:
    dataset = choose("--dataset", selection.dataset, ["cifar10"])
    schedule = choose("--schedule", selection.schedule, _SCHEDULES, FINAL)
    if selection.seed is not None:
        choose("--seed", selection.seed, _REPEATS)
    rows = Rows(source.path.name)
    repeats: dict[int, Counter[str]] = defaultdict(Counter)
    with source.open() as file:
        for payload in tfrecord.payloads(file):
            _, epochs, adjacency, operations, metrics = json.loads(payload)
            arch = _notation(adjacency, operations)
            repeat = repeats[epochs][arch]  # a repeat is known only by its place in the file
            repeats[epochs][arch] += 1
            if schedule in (FINAL, str(epochs)) and selection.seed in (None, repeat):
                rows.add(arch, _figures(metrics, epochs, with_halfway=schedule != FINAL))
    if repeats and not rows:
        raise InputError(f"No record has that schedule and seed. Schedules: {sorted(repeats)}.")
    return Imported(rows.take_table(selection.labels(dataset, schedule)), "nb101")


@lru_cache(maxsize=1 << 19)  # all 423,624 cells, whatever the order of their records
def _notation(adjacency: str, operations: str) -> str:
    return str(nb101.parse(f"{adjacency}:{operations.replace(',', '+')}"))


def _figures(encoded: str, epochs: int, with_halfway: bool) -> dict[str, float]:
    metrics = _metrics_message().FromString(binascii.a2b_base64(encoded))
    _start, halfway, final = metrics.evaluations
    figures = {"params_m": metrics.parameters / 1e6} | _evaluation(final, epochs)
    if with_halfway and 0 < round(halfway.epoch) < epochs:
        figures |= _evaluation(halfway, round(halfway.epoch))
    return figures


def _evaluation(evaluation: Any, epoch: int) -> dict[str, float]:
    return {
        f"seconds@{epoch:d}": evaluation.seconds,
        f"train_acc@{epoch}": 100 * evaluation.train,
        f"val_acc@{epoch}": 100 * evaluation.validation,
        f"test_acc@{epoch}": 100 * evaluation.test,
    }


@cache
def _metrics_message() -> Any:
    """The benchmark's ModelMetrics, as far as a table needs it. Other fields are passed over."""
    field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="nb101.proto")
    evaluation = file.message_type.add(name="Evaluation")
    for number, name in enumerate(("epoch", "seconds", "train", "validation", "test"), 1):
        evaluation.field.add(name=name, number=number, type=field.TYPE_DOUBLE)
    metrics = file.message_type.add(name="Metrics")
    metrics.field.add(
        name="evaluations", number=1, label=field.LABEL_REPEATED, type_name=".Evaluation"
    )
    metrics.field.add(name="parameters", number=2, type=field.TYPE_INT32)
    return message_factory.GetMessages([file])["Metrics"]

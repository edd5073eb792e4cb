"""Import NAS-Bench-101's TFRecord without TensorFlow. A record is one cell, schedule and repeat."""

import binascii
import json
import struct
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cache, lru_cache
from itertools import count
from typing import IO, Any

import google_crc32c
from google.protobuf import descriptor_pb2, message_factory

from evaluators.architectures import nb101
from evaluators.errors import InputError
from evaluators.tables.importers.base import FINAL, BenchmarkFile, Imported, Rows, Selection, choose

_SCHEDULES = ("4", "12", "36", "108", FINAL)
_REPEATS = range(3)

_HEADER = struct.Struct("<8sI")  # the payload's length, and the length's checksum
_FOOTER = struct.Struct("<I")  # the payload's checksum
_MAX_PAYLOAD_BYTES = 1 << 24


def read(source: BenchmarkFile, selection: Selection) -> Imported:
    dataset = choose("--dataset", selection.dataset, ["cifar10"])
    schedule = choose("--schedule", selection.schedule, _SCHEDULES, FINAL)
    if selection.seed is not None:
        choose("--seed", selection.seed, _REPEATS)
    rows = Rows(source.path.name)
    repeats: dict[int, Counter[str]] = defaultdict(Counter)
    with source.open() as file:
        for payload in tfrecord_payloads(file):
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
    """Build the part of the benchmark's ModelMetrics that a table needs."""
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


def checksum(content: bytes) -> int:
    """Return the CRC-32C, rotated and offset as the format asks."""
    crc: int = google_crc32c.value(content)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def tfrecord_payloads(file: IO[bytes]) -> Iterator[bytes]:
    for number in count(1):
        header = file.read(_HEADER.size)
        if not header:
            return
        if len(header) < _HEADER.size:
            raise _broken(number, "is cut short")
        length, expected = _HEADER.unpack(header)
        size = int.from_bytes(length, "little")
        if checksum(length) != expected or size > _MAX_PAYLOAD_BYTES:
            raise _broken(number, "has no valid header")
        payload, footer = file.read(size), file.read(_FOOTER.size)
        if len(footer) < _FOOTER.size:
            raise _broken(number, "is cut short")
        if _FOOTER.pack(checksum(payload)) != footer:
            raise _broken(number, "fails its checksum")
        yield payload


def _broken(number: int, problem: str) -> InputError:
    remedy = "Is this an uncompressed TFRecord file?" if number == 1 else "Download it again."
    return InputError(f"Record {number:,} of the file {problem}. {remedy}")

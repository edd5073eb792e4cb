"""The TFRecord container, without TensorFlow."""

import struct
from collections.abc import Iterator
from itertools import count
from typing import IO

import google_crc32c

from evaluators.errors import InputError

_HEADER = struct.Struct("<8sI")  # the payload's length, and the length's checksum
_FOOTER = struct.Struct("<I")  # the payload's checksum
_MAX_PAYLOAD_BYTES = 1 << 24


def checksum(content: bytes) -> int:
    """CRC-32C, rotated and offset as the format asks."""
    crc: int = google_crc32c.value(content)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def payloads(file: IO[bytes]) -> Iterator[bytes]:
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

"""Digests of data sets in memory. No library is imported for them."""

import sys
import zlib
from typing import Any

from evaluators.fingerprint.code import digest

_MOST_BYTES = 1 << 28
_MOST_OBJECTS = 100_000
_SAMPLE = 4096


def array_digest(value: Any) -> str | None:
    """Of an array, a tensor or a frame, and None for anything else. A huge one is sampled."""
    numpy, kind = sys.modules.get("numpy"), type(value)
    if numpy is None or not hasattr(kind, "__array__"):
        return None
    if kind.__name__ == "Parameter":
        return ""  # weights start at random
    if kind.__name__ == "DataFrame" and hasattr(value, "items"):
        return digest([(name, array_digest(column)) for name, column in value.items()])
    shape = tuple(getattr(value, "shape", ()))
    if hasattr(kind, "detach"):
        value = value.detach()
    elif kind.__module__.partition(".")[0] in ("h5py", "zarr", "dask", "xarray"):
        return digest(shape)  # these lie on disk, and may be of any size
    if shape and getattr(value, "nbytes", 0) > _MOST_BYTES:
        value = value[:: max(2 * value.nbytes // _MOST_BYTES, 1)]
    array = numpy.asarray(value.cpu() if hasattr(kind, "cpu") else value)
    if array.dtype.kind in "OT":
        stride = array.size // _SAMPLE if array.size > _MOST_OBJECTS else 1
        items = array.flat[::stride].tolist()
        return digest(shape, [i if isinstance(i, str | int | float) else type(i) for i in items])
    return digest(shape, str(array.dtype), zlib.crc32(array.tobytes()))

"""Hash data sets in memory, without importing any library for them."""

import sys
import zlib
from typing import Any

from evaluators.fingerprint.code import digest

_MOST_MAPPED_BYTES = 1 << 30
_ITEMS_AT_ONCE = 1 << 20


def is_array(value: object) -> bool:
    return "numpy" in sys.modules and hasattr(type(value), "__array__")


def array_digest(value: Any) -> str:
    """Hash an array, a tensor or a frame. Of a huge one that lies on disk, some rows are read."""
    numpy, kind = sys.modules["numpy"], type(value)
    if kind.__name__ == "Parameter":
        return ""  # weights start at random
    if kind.__name__ == "DataFrame" and hasattr(value, "items"):
        return digest([(name, array_digest(column)) for name, column in value.items()])
    shape = tuple(getattr(value, "shape", ()))
    if hasattr(kind, "detach"):
        value = value.detach().cpu()
        value = value.float() if "bfloat" in str(value.dtype) else value
    elif kind.__module__.partition(".")[0] in ("h5py", "zarr", "dask", "xarray"):
        return digest(shape)  # these may be of any size, and count by the file that holds them
    if isinstance(value, numpy.memmap) and value.nbytes > _MOST_MAPPED_BYTES:
        value = value[:: 2 * value.nbytes // _MOST_MAPPED_BYTES]
    array, checksum = numpy.asarray(value), 0
    flat = array.reshape(-1) if array.flags.c_contiguous else array.flat
    for first in range(0, array.size, _ITEMS_AT_ONCE):
        checksum = zlib.crc32(_as_bytes(flat[first : first + _ITEMS_AT_ONCE]), checksum)
    return digest(shape, "text" if array.dtype.kind in "OT" else str(array.dtype), checksum)


def _as_bytes(items: Any) -> bytes:
    if items.dtype.kind in "OT":
        return digest([_plain(item) for item in items.tolist()]).encode()
    if items.dtype == "float64":  # its last digits depend on the CPU and the number of threads
        with sys.modules["numpy"].errstate(all="ignore"):
            items = items.astype("float32")
    return bytes(items.tobytes())


def _plain(item: Any) -> object:
    if isinstance(item, list | tuple):
        return [_plain(part) for part in item]
    if isinstance(item, str | bytes | int | float):
        return item
    return array_digest(item) if is_array(item) else type(item).__name__

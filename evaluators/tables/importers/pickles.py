"""Read pickles from the internet without running anything in them, and without torch.

A pickle can call only what `find_class` hands it. Here that is a few containers, and stand-ins
of our own for numpy and torch values.
"""

import pickle
import zipfile
from collections import OrderedDict, defaultdict
from typing import IO, Any

import numpy as np

from evaluators.errors import InputError

_TORCH_MAGIC = 0x1950A86A20F9469CFC6C


class _NumberType:
    def __init__(self, code: str, *flags: object) -> None:
        self.dtype = np.dtype(code)
        if self.dtype.kind not in "biuf":
            raise InputError(f"Refused: the pickle holds numpy data of type {code!r}, not numbers.")

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])

    def read(self, raw: bytes) -> list[float]:
        return list(np.frombuffer(raw, self.dtype).tolist())


class _Array(list[float]):
    def __init__(self, *ignored: object) -> None:
        super().__init__()

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        *_, number_type, _, raw = state
        self.extend(number_type.read(raw))


def _scalar(number_type: _NumberType, raw: bytes) -> float:
    return number_type.read(raw)[0]


def _latin1(text: str, encoding: str) -> bytes:
    """Protocol 2 stores bytes as a call that encodes text."""
    return text.encode("latin-1")


def _dropped(*ignored: object) -> None:
    """Weights are of no use to a table."""


_ALLOWED: dict[str, object] = {
    "builtins.dict": dict,
    "builtins.list": list,
    "builtins.set": set,
    "collections.OrderedDict": OrderedDict,
    "collections.defaultdict": defaultdict,
    "_codecs.encode": _latin1,
    "numpy.dtype": _NumberType,
    "numpy.ndarray": _Array,
    "numpy.core.multiarray._reconstruct": _Array,
    "numpy.core.multiarray.scalar": _scalar,
    "torch._utils._rebuild_tensor_v2": _dropped,
    "torch.FloatStorage": _dropped,
    "torch.LongStorage": _dropped,
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("__builtin__", "builtins").replace("numpy._core", "numpy.core")
        if (allowed := _ALLOWED.get(f"{module}.{name}")) is None:
            raise InputError(
                f"Refused: the pickle asks for {module}.{name}, which could run code, and which "
                "no benchmark needs. Download the file again from its official source."
            )
        return allowed

    def persistent_load(self, reference: object) -> None:
        """Leave a tensor's storage unread."""


def load_pickle(file: IO[bytes]) -> Any:
    return _Unpickler(file).load()


def load_pth(file: IO[bytes]) -> Any:
    """Load what `torch.save` wrote, in its zip format or its older one, without the tensors."""
    zipped = file.read(2) == b"PK"
    file.seek(0)
    if zipped:
        with zipfile.ZipFile(file) as archive:
            (name,) = (name for name in archive.namelist() if name.endswith("/data.pkl"))
            with archive.open(name) as member:
                return load_pickle(member)
    if load_pickle(file) != _TORCH_MAGIC:
        raise ValueError("torch did not save it")
    _protocol, _platform, content = (load_pickle(file) for _ in range(3))
    return content

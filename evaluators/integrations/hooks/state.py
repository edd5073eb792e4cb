"""Watch the state of the user's own objects, which a library's checkpoint knows nothing of.

No list of settings can say whether a module, a data set or a collator keeps a count or a random
generator of its own. So the hooks look: a training may pause only while all of it is as it was at
the start, which is how the next job will build it again.

A fingerprint passes over what a program changes as it runs, and that is just what counts here.
"""

import copyreg
import hashlib
import random
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from evaluators.fingerprint.code import is_library, nested
from evaluators.job import Job

_PLAIN = (type(None), int, float, complex, str, bytes, range, np.generic, np.dtype)
_MOST_NUMBERS = 1 << 14
_MOST_ITEMS = 1 << 8
_MOST_KEYS = 1 << 12

RandomSource = tuple[Callable[[], Any], Callable[[Any], object]]
"""One function reads a random generator's state, and one sets it from that or from its JSON."""


class Snapshot:
    """A snapshot hashes all that some objects lead to. Large arrays and lists are sampled evenly.

    Attributes:
        digest: equal for equal state, in any process. None if some state cannot be read.
        generators: the random generators that were met. Their state is no part of the digest.
    """

    def __init__(
        self,
        objects: object,
        saved: Iterable[object] = (),
        stand_in: Callable[[Any], Any] = lambda value: value,
    ) -> None:
        """`saved` are the tensors in the checkpoint. `stand_in` gives what counts of an object."""
        self.generators: list[RandomSource] = []
        self._saved = {id(tensor) for tensor in saved}
        self._stand_in = stand_in
        self._torch = sys.modules.get("torch")
        self._seen: dict[int, object] = {}  # the values are held so that no id is used twice
        self._hash = hashlib.blake2b(digest_size=16)
        self._is_whole = True
        self._add(objects)
        self.digest = self._hash.hexdigest() if self._is_whole else None
        self._seen.clear()

    def matches(self, digest: str | None) -> bool:
        return self.digest is not None and self.digest == digest

    def _add(self, value: Any) -> None:
        if isinstance(value, _PLAIN):
            self._hash.update(f"{value!r},".encode(errors="backslashreplace"))
        elif id(value) not in self._seen:
            self._seen[id(value)] = value
            try:
                for part in self._parts(self._stand_in(value)):
                    self._add(part)
            except Exception:  # an open file or a running generator, say, cannot be pickled
                self._is_whole = False

    def _parts(self, value: Any) -> Iterator[Any]:
        torch = self._torch
        if source := _random_source(value, torch):
            self.generators.append(source)
        elif isinstance(value, _PLAIN):
            yield value
        elif isinstance(value, type | FunctionType):
            yield value.__qualname__
            yield from _reached_by(value)
        elif isinstance(value, np.ndarray):
            sample = np.asarray(value).flat[:: _stride(value.size, _MOST_NUMBERS)]
            yield value.shape
            yield (
                sample.tolist()
                if value.dtype.hasobject
                else hashlib.blake2b(sample.tobytes()).digest()
            )
        elif torch and isinstance(value, torch.Tensor):
            yield value.requires_grad
            if id(value) not in self._saved:
                sample = value.detach().flatten()[:: _stride(value.numel(), _MOST_NUMBERS)]
                yield tuple(value.shape)
                yield (
                    torch.empty(len(sample), dtype=sample.dtype)
                    .copy_(sample)
                    .view(torch.uint8)
                    .numpy()
                )
        elif torch and isinstance(value, torch.nn.Module):
            yield type(value)
            yield {
                k: list(v.values()) if k.endswith("_hooks") else v for k, v in vars(value).items()
            }
        elif torch and isinstance(value, torch.utils.data.DataLoader) and value.persistent_workers:
            self._is_whole = False  # each worker has a copy of the data set, and its own generators
        elif type(value) in (list, tuple, deque):
            yield len(value)
            items = list(islice(value, 0, None, _stride(len(value), _MOST_ITEMS)))
            yield from [repr(items)] if set(map(type, items)) <= {int, float, str} else items
        elif type(value) is dict:
            yield len(value)
            yield from islice(value.items(), 0, None, _stride(len(value), _MOST_KEYS))
        elif type(value) in (set, frozenset):
            yield sorted(value, key=repr)
        elif not isinstance(value, ModuleType | Job):
            reduce = copyreg.dispatch_table.get(type(value))
            reduced = reduce(value) if reduce else value.__reduce_ex__(4)
            yield type(value)
            yield from (list(part) if isinstance(part, Iterator) else part for part in reduced)


def _stride(size: int, most: int) -> int:
    """An odd stride does not keep to the same few columns of a typical array."""
    return size // most | 1


def _reached_by(code: type | FunctionType) -> Iterator[Any]:
    """Yield what a class or function holds. Only the user's code is followed into its globals."""
    if isinstance(code, type):
        if _is_users(code.__module__):
            yield code.__bases__
            for name, value in vars(code).items():
                if isinstance(value, staticmethod | classmethod | property):
                    yield value.fget if isinstance(value, property) else value.__func__
                elif isinstance(value, FunctionType) or not name.startswith(("__", "_abc_")):
                    yield None if hasattr(value, "__get__") and not callable(value) else value
    elif _is_users(code.__module__):
        yield code.__defaults__
        yield [cell.cell_contents for cell in code.__closure__ or ()]
        yield [code.__globals__.get(n) for inner in nested(code.__code__) for n in inner.co_names]


def _is_users(module: str) -> bool:
    path = getattr(sys.modules.get(module), "__file__", None)
    is_standard = str(module).partition(".")[0] in sys.stdlib_module_names
    return not (is_standard or (path and is_library(path)))


def _random_source(value: Any, torch: Any) -> RandomSource | None:
    if value is random or type(value) is random.Random:
        return value.getstate, lambda state: value.setstate((state[0], tuple(state[1]), state[2]))
    if value is np.random or isinstance(value, np.random.RandomState):
        return lambda: value.get_state(legacy=False), value.set_state
    if isinstance(value, np.random.Generator):
        bits = value.bit_generator
        return lambda: bits.state, lambda state: setattr(bits, "state", state)
    if torch and isinstance(value, torch.Generator):
        return value.get_state, lambda state: value.set_state(_as_state(state, torch))
    return None


def _as_state(state: Any, torch: Any) -> Any:
    return torch.as_tensor(state, dtype=torch.uint8, device="cpu")


class Randomness:
    """This saves and restores the generators of Python, numpy, torch and the user's objects."""

    def __init__(self, own: Sequence[RandomSource] = ()) -> None:
        self._torch = torch = sys.modules["torch"]
        self._generators: list[RandomSource] = [
            *Snapshot([random, np.random]).generators,
            (torch.get_rng_state, lambda state: torch.set_rng_state(_as_state(state, torch))),
            (self._gpu_states, self._set_gpu_states),
            *own,
        ]

    def state(self) -> list[Any]:
        return [read() for read, _ in self._generators]

    def restore(self, states: Sequence[Any]) -> None:
        for (_, write), state in zip(self._generators, states, strict=True):
            write(state)

    @contextmanager
    def kept(self) -> Iterator[None]:
        """Restore the generators after the block, so that it changes no later draw."""
        before = self.state()
        try:
            yield
        finally:
            self.restore(before)

    def _gpu_states(self) -> list[Any]:
        cuda = self._torch.cuda
        count = cuda.device_count() if cuda.is_initialized() else 0
        return [cuda.get_rng_state(gpu) for gpu in range(count)]

    def _set_gpu_states(self, states: Sequence[Any]) -> None:
        """The job may be resumed on a machine with fewer GPUs, or none."""
        for gpu, state in enumerate(states[: self._torch.cuda.device_count()]):
            self._torch.cuda.set_rng_state(_as_state(state, self._torch), gpu)


def weights_of(model: Any) -> Snapshot:
    return Snapshot(model.state_dict())


def package_of(value: object) -> str:
    return type(value).__module__.partition(".")[0]

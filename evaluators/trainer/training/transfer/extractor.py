"""Pass images through one frozen backbone, at one resolution."""

import math
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import torch
from torch import Tensor

from evaluators.trainer.data.samples import Samples
from evaluators.trainer.networks.pretrained import Backbone, Trunk
from evaluators.trainer.training.batches import Feed
from evaluators.trainer.training.hardware import plain_float32
from evaluators.trainer.training.setup import Setup
from evaluators.trainer.training.transfer.features import open_store

_FORMAT = 2  # raise it whenever the same image would give other features
_PIXELS_A_BATCH = {"cpu": 2**17, "cuda": 2**22}
_BATCH_SIZES = range(8, 129)


class Extractor:
    def __init__(
        self, setup: Setup, backbone: Backbone, new_trunk: Callable[[], Trunk], first: Samples
    ) -> None:
        """No trunk is kept, as there is one of these for every backbone and resolution.

        The pace is timed on the beginning of `first`, whose features will be wanted anyway.
        """
        self._setup, self._new_trunk, self._first = setup, new_trunk, first
        trunk = new_trunk()
        self.spans = trunk.spans
        model = setup.around(trunk)
        scaling = model.mean.flatten().tolist(), model.std.flatten().tolist()
        shapes = f"{setup.task.train.shape} {trunk.size}"
        name = f"{_FORMAT} {backbone.digest} {shapes} {scaling} {trunk.preprocessing}"
        folder = Path(setup.settings.data_dir).expanduser().absolute() / "features"
        self.store = open_store(folder, name)
        size = _PIXELS_A_BATCH[setup.device.type] // math.prod(trunk.size)
        self._batch_size = min(max(size, _BATCH_SIZES[0]), _BATCH_SIZES[-1])
        self._paces: list[float] = []

    def extract(self, samples: Samples, goes_on: Callable[[], bool] = lambda: True) -> None:
        """Those that the store lacks, in their order, for as long as `goes_on`."""
        if len(missing := samples[~self.store.has(samples)]):
            self.store.write(self._batches(missing, goes_on))

    def features(self, samples: Samples, stop_if_asked: Callable[[], None]) -> Tensor:
        def goes_on() -> bool:
            stop_if_asked()
            return True

        self.extract(samples, goes_on)
        return self.store.read(samples).to(self._setup.device)

    @property
    def pace(self) -> float:
        """The seconds that an image takes."""
        if len(self._paces) < 2:
            self.extract(some := self._first[: 2 * self._batch_size])
            if len(self._paces) < 2:  # The store had them.
                list(self._batches(some, lambda: True))
        return statistics.median_low(self._paces)

    def _batches(
        self, samples: Samples, goes_on: Callable[[], bool]
    ) -> Iterator[tuple[Samples, Tensor]]:
        trunk, size = self._new_trunk(), self._batch_size
        model = self._setup.around(trunk).to(self._setup.device)
        model.lay_out(torch.channels_last)
        for number, inputs in enumerate(Feed(samples, self._setup.device).in_order(size)):
            if not goes_on():
                return
            began = time.perf_counter()
            with torch.no_grad(), plain_float32():
                features = trunk(model.normalised(inputs)).cpu()
            self._paces.append((time.perf_counter() - began) / len(inputs))
            yield samples[number * size : (number + 1) * size], features

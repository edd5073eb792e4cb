"""A PyTorch MLP and a small CNN, trained by AdamW on a cosine schedule."""

import math
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn.functional import cross_entropy

from benchmarks.live.evaluator import train as train

CLASSES = 10


@cache
def _read(arrays: Path) -> dict[str, torch.Tensor]:
    return {name: torch.from_numpy(array) for name, array in np.load(arrays).items()}


class _Network:
    def __init__(
        self, arrays: Path, config: Mapping[str, Any], seed: int, epochs: int, saved: Path | None
    ) -> None:
        self._data, self._config, self._seed, self._epochs = _read(arrays), config, seed, epochs
        torch.manual_seed(seed)
        self._model = nn.Sequential(*self._layers(), nn.LazyLinear(CLASSES))
        self._model(self._data["x_train"][:2])
        self._optimizer = torch.optim.AdamW(
            self._model.parameters(), weight_decay=config["weight_decay"], fused=True
        )
        if saved:
            weights, moments = torch.load(saved / "state.pt")
            self._model.load_state_dict(weights)
            self._optimizer.load_state_dict(moments)

    def _layers(self) -> Iterator[nn.Module]:
        raise NotImplementedError

    def epoch(self, number: int) -> float:
        torch.manual_seed(self._seed + number)
        decay = (1 + math.cos(math.pi * (number - 1) / self._epochs)) / 2
        self._optimizer.param_groups[0]["lr"] = self._config["lr"] * decay
        x, y = self._data["x_train"], self._data["y_train"]
        self._model.train()
        for batch in torch.randperm(len(x)).split(self._config["batch_size"]):
            self._optimizer.zero_grad()
            cross_entropy(self._model(x[batch]), y[batch]).backward()
            self._optimizer.step()
        self._model.eval()
        with torch.no_grad():
            return cross_entropy(self._model(self._data["x_val"]), self._data["y_val"]).item()

    def save(self, folder: Path) -> None:
        torch.save((self._model.state_dict(), self._optimizer.state_dict()), folder / "state.pt")


class Mlp(_Network):
    def _layers(self) -> Iterator[nn.Module]:
        for _ in range(self._config["depth"]):
            yield nn.LazyLinear(self._config["width"])
            yield getattr(nn, self._config["activation"])()
            yield nn.Dropout(self._config["dropout"])


class _ChannelsFirst(nn.Module):
    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return images.permute(0, 3, 1, 2)  # They stay last in memory, which is quicker.


class Cnn(_Network):
    def _layers(self) -> Iterator[nn.Module]:
        yield _ChannelsFirst()
        for block in range(self._config["depth"]):
            yield nn.LazyConv2d(self._config["width"] * 2**block, 3, padding=1, bias=False)
            yield nn.MaxPool2d(2)
            yield nn.LazyBatchNorm2d()
            yield getattr(nn, self._config["activation"])()
        yield nn.Flatten()
        yield nn.Dropout(self._config["dropout"])

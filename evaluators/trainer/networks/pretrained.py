"""Load timm's pretrained backbones, cut them after one of four stages, and add a linear head."""

import copy
import hashlib
import inspect
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from evaluators.errors import InputError, fault_of

STAGES = 4
_MOST_CHANNELS = 12
"""Images pass through a backbone three channels at a time. Of more, neighbours are averaged."""
_PHOTO_MEAN, _PHOTO_STD = 0.449, 0.226  # of ImageNet, over its three channels


@dataclass(frozen=True, eq=False)
class Backbone:
    network: Any
    """This is timm's own network, which is only ever copied."""

    @property
    def taps(self) -> list[int]:
        """These say where each stage ends, among timm's intermediate outputs."""
        count = len(self.network.feature_info)
        if count < 2 * STAGES:
            return list(range(count))[-STAGES:]
        return [count * stage // STAGES - 1 for stage in range(1, STAGES + 1)]

    @property
    def gives_a_token(self) -> bool:
        """Whether a class token comes with each stage. XCiT has one, but only after the last."""
        takes = inspect.signature(self.network.forward_intermediates).parameters
        has_one = bool(getattr(self.network, "num_prefix_tokens", 0))
        return has_one and "return_prefix_tokens" in takes

    def size_for(self, shape: Sequence[int], resolution: int) -> tuple[int, int]:
        """Choose a size of that shape and about `resolution` squared pixels, in whole patches."""
        sides = getattr(getattr(self.network, "patch_embed", None), "patch_size", 1)
        patch = sides if isinstance(sides, int) else max(sides)
        scale = resolution / math.sqrt(math.prod(shape))
        height, width = (max(round(side * scale / patch), 1) * patch for side in shape)
        return height, width

    @cached_property
    def digest(self) -> str:
        digest = hashlib.sha256()
        for values in self.network.state_dict().values():
            digest.update(values.contiguous().numpy().data)
        return digest.hexdigest()


@dataclass(frozen=True)
class Preprocessing:
    """This says how images reach a backbone. By default they are treated as by timm."""

    standardised: bool = False
    """Whether images come as standard scores, as their own scale is not that of photographs."""
    crops: bool = False
    uniform: bool = False
    """Whether to resize bilinearly and make all but RGB grey, as older runs' weights expect."""


_AS_TIMM = Preprocessing()


class Span(NamedTuple):
    """A stage's part of the features has its channels in each quarter, then any class token."""

    channels: int
    quarters: int
    token: int

    @property
    def width(self) -> int:
        return self.channels * self.quarters + self.token


class Trunk(nn.Module):
    """A trunk turns images of any size and channels into each stage's features, in one row."""

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        backbone: Backbone,
        shape: Sequence[int],
        resolution: int,
        stages: int,
        preprocessing: Preprocessing = _AS_TIMM,
    ) -> None:
        """Cut the backbone. One that works only at its own size gets it, whatever `resolution`."""
        super().__init__()
        card, self.preprocessing = backbone.network.pretrained_cfg, preprocessing
        self._taps = backbone.taps[:stages]
        self._has_token = backbone.gives_a_token
        self._interpolation = "bilinear" if preprocessing.uniform else card["interpolation"]
        self._crop = card["crop_pct"] if preprocessing.crops else 1
        for name in ("mean", "std"):
            values = torch.tensor(card[name]).view(-1, 1, 1)
            values = values.mean(0, keepdim=True) if preprocessing.uniform else values
            self.register_buffer(name, values, persistent=False)
        size = backbone.size_for(shape[1:], resolution)
        try:
            self._cut(backbone, shape, size)
        except InputError:
            if not card.get("fixed_input_size"):
                raise
            self._cut(backbone, shape, tuple(card["input_size"][1:]))
        ends = [backbone.network.feature_info[tap]["module"] for tap in self._taps]
        names = [name for name, _ in self.backbone.named_modules()]
        self._ends = [
            1 + max(at for at, name in enumerate(names) if f"{name}.".startswith(f"{end}."))
            for end in ends
        ]

    @torch.no_grad()
    def _cut(self, backbone: Backbone, shape: Sequence[int], size: tuple[int, ...]) -> None:
        """Copy and prune the backbone, and run it to find out whether it takes that size."""
        self.size = size
        self.backbone = network = copy.deepcopy(backbone.network)
        try:
            if hasattr(network, "set_input_size"):
                network.set_input_size(size)
            network.prune_intermediate_layers(self._taps)
            found = self.eval()._stages(torch.zeros(1, *shape))
        except Exception as error:
            if fault_of(error):
                raise
            card, cause = network.pretrained_cfg, str(error).strip().partition("\n")[0]
            raise InputError(
                f"the backbone {card['architecture']}, which was made for {card['input_size'][1]} "
                f"px, fails on images of {size[0]}x{size[1]}: choose another `resolution` or "
                f"`backbone`. {type(error).__name__}: {cause:.200}"
            ) from error
        self.spans = [Span(maps.shape[1], maps.shape[2], token.shape[1]) for maps, token in found]

    def forward(self, images: Tensor) -> Tensor:
        return torch.cat([part.flatten(1) for stage in self._stages(images) for part in stage], 1)

    def unfreeze(self, stages: int) -> None:
        """Let only the last `stages` learn. The stem goes with the first."""
        frozen = [0, *self._ends[:-1], None][max(len(self._ends) - stages, 0)]
        self.requires_grad_(True)
        for module in list(self.backbone.modules())[:frozen]:
            for parameter in module.parameters(recurse=False):
                parameter.requires_grad_(False)

    def train(self, mode: bool = True) -> Self:
        """Batch norms keep their statistics, so that training starts from what the head knows."""
        return super().train(False)

    def prepared(self, images: Tensor) -> Tensor:
        """Return what the backbone is given: for each image in turn, one RGB image or several."""
        uniform = self.preprocessing.uniform
        if self.preprocessing.standardised:
            images = images * _PHOTO_STD + _PHOTO_MEAN
        height, width = self.size
        whole = [math.floor(side / self._crop) for side in self.size]
        if list(images.shape[2:]) != whole:
            # With it, torch's filters are those of Pillow, which made the backbone's own images.
            antialias = not uniform or images.shape[2] > 1.5 * height
            images = nn.functional.interpolate(
                images, whole, mode=self._interpolation, antialias=antialias
            )
        if self._crop < 1:
            top, left = round((whole[0] - height) / 2), round((whole[1] - width) / 2)
            images = images[:, :, top : top + height, left : left + width]
        if images.shape[1] != 3:
            images = _in_threes(images.mean(1, keepdim=True) if uniform else images)
        return (images - self.mean) / self.std

    def _stages(self, given: Tensor) -> list[tuple[Tensor, Tensor]]:
        images = self.prepared(given)
        outputs = self.backbone.forward_intermediates(
            images.contiguous(memory_format=torch.channels_last),
            indices=self._taps,
            norm=True,
            stop_early=True,
            intermediates_only=True,
            **({"return_prefix_tokens": True} if self._has_token else {}),
        )
        if self._has_token:
            stages = [(_quarters(maps), tokens[:, 0]) for maps, tokens in outputs]
        else:
            stages = [(_quarters(maps), maps[:, :0, 0, 0]) for maps in outputs]
        if (passes := _passes(given.shape[1])) == 1 or self.preprocessing.uniform:
            return stages
        return [(_joined(maps, passes), _joined(token, passes)) for maps, token in stages]


def _passes(channels: int) -> int:
    return -(-min(channels, _MOST_CHANNELS) // 3)


def _in_threes(images: Tensor) -> Tensor:
    """The last channel fills the last three, so a grey image becomes RGB."""
    count = min(images.shape[1], _MOST_CHANNELS)
    bands = [band.mean(1) for band in images.tensor_split(count, 1)]
    bands += bands[-1:] * (-count % 3)
    return torch.stack(bands, 1).reshape(-1, 3, *images.shape[2:])


def _joined(features: Tensor, passes: int) -> Tensor:
    """Put the channels of each image's passes side by side."""
    return torch.cat([features[start::passes] for start in range(passes)], 1)


def _quarters(maps: Tensor) -> Tensor:
    window = [(side + 1) // 2 for side in maps.shape[2:]]
    stride = [max(side // 2, 1) for side in maps.shape[2:]]
    return nn.functional.avg_pool2d(maps, window, stride).flatten(2)


def read_by(head: str, features: Tensor, spans: Sequence[Span]) -> list[Tensor]:
    """Return what a head reads of each stage. The features may go on past the spans."""
    parts, start = [], 0
    for span in spans:
        part = features[:, start : start + span.width]
        start += span.width
        if head != "grid":
            maps, token = torch.split(part, [span.width - span.token, span.token], 1)
            part = torch.cat([torch.unflatten(maps, 1, (span.channels, -1)).mean(2), token], 1)
        parts.append(part)
    return parts[-1:] if head == "last" else parts


class Head(nn.Module):
    centre: Tensor
    spread: Tensor

    def __init__(self, reads: str, spans: Sequence[Span], outputs: int) -> None:
        super().__init__()
        self.reads, self.spans = reads, spans
        nothing = torch.zeros(0, sum(span.width for span in spans))
        width = sum(part.shape[1] for part in read_by(reads, nothing, spans))
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("spread", torch.ones(width))
        self.linear = nn.Linear(width, outputs)

    def forward(self, features: Tensor) -> Tensor:
        # Unlike `float()`, `type_as` does not tie an exported program to its device.
        read = torch.cat(read_by(self.reads, features.type_as(self.centre), self.spans), 1)
        outputs: Tensor = self.linear((read - self.centre) / self.spread)
        return outputs


class Transferred(nn.Module):
    def __init__(self, trunk: Trunk, head: str, outputs: int) -> None:
        super().__init__()
        self.trunk, self.head = trunk, Head(head, trunk.spans, outputs)

    def forward(self, images: Tensor) -> Tensor:
        outputs: Tensor = self.head(self.trunk(images))
        return outputs

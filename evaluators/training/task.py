"""What all of a search's candidates share: the data, the device and the way to a network."""

from typing import Any

import torch
from torch import nn

from evaluators.data.splits import load_splits
from evaluators.errors import ContractError
from evaluators.networks import BUILDERS
from evaluators.networks.seeding import seeded
from evaluators.references import resolve
from evaluators.training.batches import Augmentation
from evaluators.training.classifier import Classifier, channel_statistics
from evaluators.training.settings import Recipe, TrainerSettings

_LEAST_PIXELS_FOR_CPU_BFLOAT16 = 24 * 24  # below it, the casts cost more than they save


class Task:
    def __init__(
        self, settings: TrainerSettings, space: str | None, device: str | None = None
    ) -> None:
        self.settings = settings
        self.device = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
        self._space = space
        self._users_builder = None if settings.model is None else resolve(settings.model)
        self.data = load_splits(settings)
        self._statistics = channel_statistics(self.data.train)

    def fingerprint(self) -> str:
        """Readable, as a refused resume shows it. Without defaults, so that keys can be added."""
        recipe = self.settings.model_dump(include=set(Recipe.model_fields), exclude_defaults=True)
        parts = {"images": self.data.digest(), **dict(sorted(recipe.items()))}
        return ", ".join(f"{key} {value}" for key, value in parts.items())

    def build(self, config: dict[str, Any], seed: int) -> Classifier:
        """The untrained candidate, on the CPU, so that a seed gives the same weights anywhere."""
        with seeded(seed):
            if self._users_builder is None:
                classifier = Classifier(self._built_in(config), *self._statistics)
                classifier.lay_out(torch.channels_last)
                return classifier
            return self._checked(self._users_builder(dict(config)))

    def augmentation(self, recipe: Recipe) -> Augmentation:
        side = min(self.data.shape[1:])
        return Augmentation(
            flip=self.data.source.mirrors if recipe.flip is None else recipe.flip,
            shift=side // 8 if recipe.shift is None else min(recipe.shift, side),
        )

    @property
    def uses_bfloat16(self) -> bool:
        if self.settings.precision != "auto":
            return self.settings.precision == "bfloat16"
        if self.device.type == "cuda":
            return bool(torch.cuda.is_bf16_supported(including_emulation=False))
        _, height, width = self.data.shape
        large = height * width >= _LEAST_PIXELS_FOR_CPU_BFLOAT16
        return large and torch.cpu._is_avx512_bf16_supported()

    def _built_in(self, config: dict[str, Any]) -> nn.Module:
        assert self._space is not None
        sizes = self.settings.recipe_for(config).model_dump(
            include={"width", "depth"}, exclude_none=True
        )
        channels, classes = self.data.shape[0], len(self.data.source.classes)
        return BUILDERS[self._space](config["arch"], channels, classes, **sizes)

    @torch.no_grad()
    def _checked(self, network: object) -> Classifier:
        """Run the user's model once, which also gives lazy layers their weights."""
        if not isinstance(network, nn.Module):
            raise ContractError(f"build(config) must return an nn.Module, not {network!r:.80}")
        classifier = Classifier(network.cpu(), *self._statistics).eval()
        images = torch.zeros(2, *self.data.shape)
        logits = classifier(images)
        expected = (2, len(self.data.source.classes))
        found = tuple(logits.shape) if isinstance(logits, torch.Tensor) else type(logits).__name__
        if found != expected:
            raise ContractError(
                f"for images of shape {tuple(images.shape)}, the model must return one tensor "
                f"of logits of shape {expected}, not {found}"
            )
        try:
            classifier.lay_out(torch.channels_last)
            classifier(images)
        except RuntimeError:  # such as from x.view(len(x), -1)
            classifier.lay_out(torch.contiguous_format)
        return classifier

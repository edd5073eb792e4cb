"""What all of a search's candidates share: the task, the device and the way to a network."""

import copy
import math
from collections.abc import Callable
from typing import Any, Self

import torch
from torch import nn

from evaluators.errors import ContractError
from evaluators.networks import BUILDERS
from evaluators.networks.seeding import seeded
from evaluators.references import name_of, resolve
from evaluators.training.model import Model, channel_statistics
from evaluators.training.precision import trains_channels_last
from evaluators.training.recipe import Recipe, TrainingSettings
from evaluators.training.tasks import TASKS

_LEAST_AREA_FOR_CPU_BFLOAT16 = 24 * 24  # below it, the casts cost more than they save


class Setup:
    def __init__(
        self,
        settings: TrainingSettings,
        space: str | None,
        device: str | None,
        resumed: str = "",
    ) -> None:
        self.use(settings)
        self.device = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
        self._space = space
        # Before the data, which may take minutes to load.
        self._users_builder = None if settings.model is None else resolve(settings.model)
        self._builder: Callable[[dict[str, Any]], nn.Module] = self._built_in
        self.task = TASKS[settings.task](settings, resumed)
        self._statistics = channel_statistics(self.task.train)
        is_faster = len(self.task.train.shape) == 3 and trains_channels_last(self.device)
        self._layout = torch.channels_last if is_faster else torch.contiguous_format

    def use(self, settings: TrainingSettings) -> None:
        """Another recipe, for the data that is loaded."""
        self.settings = settings

    def fingerprint(self) -> str:
        """Readable, as a refused resume shows it. Without defaults, so that keys can be added."""
        recipe = self.settings.model_dump(include=set(Recipe.model_fields), exclude_defaults=True)
        if self.settings.latency != "device":  # latencies taken in two ways cannot be compared
            recipe["latency"] = name_of(self.settings.latency)
        keys = (f"{key} {value}" for key, value in sorted(recipe.items()))
        return ", ".join([self.task.fingerprint(), *keys])

    def build(self, config: dict[str, Any], seed: int) -> Model:
        """The untrained candidate, on the CPU, so that a seed gives the same weights anywhere."""
        with seeded(seed):
            if self._users_builder is None:
                model = self.around(self._builder(config))
                model.lay_out(self._layout)
            else:
                model = self._checked(self._users_builder(dict(config)))
        model.averages_mirror = bool(config.get("mirror_average", self.settings.mirror_average))
        return model

    @property
    def uses_bfloat16(self) -> bool:
        if self.settings.precision != "auto":
            return self.settings.precision == "bfloat16"
        if self.device.type == "cuda":
            return bool(torch.cuda.is_bf16_supported(including_emulation=False))
        large = math.prod(self.task.train.shape[1:]) >= _LEAST_AREA_FOR_CPU_BFLOAT16
        return self.device.type == "cpu" and large and torch.cpu._is_avx512_bf16_supported()

    def with_network(self, builder: Callable[[dict[str, Any]], nn.Module]) -> Self:
        """The same data, for other networks of ours."""
        other = copy.copy(self)
        other._users_builder, other._builder = None, builder
        return other

    def around(self, network: nn.Module) -> Model:
        task = self.task
        return Model(network, len(task.output_names), *self._statistics, task.output_scale)

    def _built_in(self, config: dict[str, Any]) -> nn.Module:
        assert self._space is not None
        sizes = self.settings.recipe_for(config).model_dump(
            include={"width", "depth"}, exclude_none=True
        )
        (channels, *sides), outputs = self.task.train.shape, len(self.task.output_names)
        if self._space == "mobile":
            sizes = {"dimensions": len(sides)}
        return BUILDERS[self._space](config["arch"], channels, outputs, **sizes)

    @torch.no_grad()
    def _checked(self, network: object) -> Model:
        """Run the user's model once, which also gives lazy layers their weights."""
        if not isinstance(network, nn.Module):
            raise ContractError(f"build(config) must return an nn.Module, not {network!r:.80}")
        model = self.around(network.cpu()).eval()
        inputs = torch.zeros(2, *self.task.train.shape)
        model(inputs)
        if any(map(nn.parameter.is_lazy, model.parameters())):  # in an auxiliary head
            model.train()(inputs)
        try:
            model.lay_out(self._layout)
            model.eval()(inputs)
            copy.deepcopy(model).train()(inputs)
        except RuntimeError:  # such as from x.view(len(x), -1)
            model.lay_out(torch.contiguous_format)
        return model

"""What all of a search's candidates share: the task, the device and the way to a network."""

import copy
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn

from evaluators.errors import ContractError, InputError
from evaluators.settings import name_of, resolve
from evaluators.trainer.data.samples import Samples
from evaluators.trainer.latency import Meter
from evaluators.trainer.networks import BUILDERS
from evaluators.trainer.networks.seeding import seeded
from evaluators.trainer.training import scaling
from evaluators.trainer.training.batches import Feed, outputs_of
from evaluators.trainer.training.hardware import trains_channels_last
from evaluators.trainer.training.model import Model, Scaling, channel_statistics
from evaluators.trainer.training.recipe import Recipe, TrainingSettings
from evaluators.trainer.training.task import TASKS

_LEAST_AREA_FOR_CPU_BFLOAT16 = 24 * 24  # below it, the casts cost more than they save
_OWN_SCALING = "each network's own scaling"
"""In a fingerprint. The runs whose fingerprints lack it standardised every network's inputs."""
_SCALING_KEYS = {"standardise_inputs", "standardise_targets", "crop"}


@dataclass(frozen=True)
class _Needs:
    """What one candidate of the user's model needs."""

    copying: bool
    input_dtype: torch.dtype
    scaling: Scaling


class Setup:
    picture_side: ClassVar[int | None] = None
    """Unless `image_size` is set, files keep their usual size up to about this."""

    def __init__(
        self,
        settings: TrainingSettings,
        space: str | None,
        device: str | None,
        resumed: str = "",
        settled: Mapping[str, float] | None = None,
    ) -> None:
        """`resumed` and `settled` are as in `Context`."""
        self.use(settings)
        self.device = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
        self._space = space
        self.always_standardises = bool(resumed) and _OWN_SCALING not in resumed
        self.meter = Meter(settings.latency, settings.data_dir, self.device, settled)
        # Before the data, which may take minutes to load.
        self._users_builder = None if settings.model is None else resolve(settings.model)
        self._builder: Callable[[dict[str, Any]], nn.Module] = self._built_in
        self.task = TASKS[settings.task](settings, resumed, self.picture_side)
        self._standard = Scaling(*channel_statistics(self.task.train), self.task.output_scale)
        self._needs: dict[str, _Needs] = {}
        if settings.standardise_inputs == "bytes" and self.task.train.stored.dtype != np.uint8:
            raise InputError('standardise_inputs is "bytes", but the data has none: give false')
        is_faster = len(self.task.train.shape) == 3 and trains_channels_last(self.device)
        self._layout = torch.channels_last if is_faster else torch.contiguous_format

    def use(self, settings: TrainingSettings) -> None:
        """Another recipe, for the data that is loaded."""
        self.settings = settings

    def fingerprint(self) -> str:
        """Readable, as a refused resume shows it. Without defaults, so that keys can be added."""
        counted = {*Recipe.model_fields, *_SCALING_KEYS}
        recipe = self.settings.model_dump(include=counted, exclude_defaults=True)
        if self.settings.latency != "device":  # latencies taken in two ways cannot be compared
            recipe["latency"] = name_of(self.settings.latency)
        keys = (f"{key} {value}" for key, value in sorted(recipe.items()))
        is_own = self._may_be_pretrained and not self.always_standardises
        return ", ".join([self.task.fingerprint(), *keys, *[_OWN_SCALING] * is_own])

    @property
    def _may_be_pretrained(self) -> bool:
        return self.settings.model is not None

    def build(self, config: dict[str, Any], seed: int) -> Model:
        """The untrained candidate, on the CPU, so that a seed gives the same weights anywhere."""
        if self._users_builder is None:
            with seeded(seed):
                model = self.around(self._builder(config))
            model.lay_out(self._layout)
        else:
            if (key := repr(sorted(config.items()))) not in self._needs:
                self._needs[key] = self._needs_of(config)
            with seeded(seed):
                model = self._checked(self._users_network(config), self._needs[key])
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

    def outputs(self, model: Model, samples: Samples, batch_size: int) -> Tensor:
        """Run a model on the device, in evaluation mode, and return its outputs on the CPU."""
        feed = Feed(samples, self.device)
        return outputs_of(model.to(self.device).eval(), feed, batch_size).cpu()

    def with_network(self, builder: Callable[[dict[str, Any]], nn.Module]) -> Self:
        """The same data, for other networks of ours."""
        other = copy.copy(self)
        other._users_builder, other._builder = None, builder
        return other

    def around(self, network: nn.Module) -> Model:
        mean, std, outputs = self._standard.mean, self._standard.std, self._standard.output_scale
        return Model(network, len(self.task.output_names), mean, std, outputs)

    def _built_in(self, config: dict[str, Any]) -> nn.Module:
        assert self._space is not None
        sizes = self.settings.recipe_for(config).model_dump(
            include={"width", "depth"}, exclude_none=True
        )
        (channels, *sides), outputs = self.task.train.shape, len(self.task.output_names)
        if self._space == "mobile":
            sizes = {"dimensions": len(sides)}
        return BUILDERS[self._space](config["arch"], channels, outputs, **sizes)

    def _users_network(self, config: dict[str, Any]) -> nn.Module:
        assert self._users_builder is not None
        network = self._users_builder(dict(config))
        if not isinstance(network, nn.Module):
            raise ContractError(f"build(config) must return an nn.Module, not {network!r:.80}")
        return network.cpu()

    def _needs_of(self, config: dict[str, Any]) -> _Needs:
        """By fixed seeds, so that every job and replicate of a candidate finds the same."""
        with seeded(1):
            twin = self._users_network(config)
        with seeded(0):
            network = self._users_network(config)
            is_shared = scaling.shares_weights(network, twin)
            if self.always_standardises:
                return _Needs(is_shared, torch.float32, self._standard)
            may_be_trained = scaling.has_given_weights(network, twin)
            del twin
            network = copy.deepcopy(network) if is_shared else network
            dtype, allowed = torch.float32, scaling.allowed_scalings(self.task, self._standard)
            if scaling.takes_integers(network, self.task):
                dtype, allowed = torch.int64, [one.of_inputs_times(1) for one in allowed]
            if not (may_be_trained and allowed[1:]):
                return _Needs(is_shared, dtype, allowed[0])
            model = self._checked(network, _Needs(False, dtype, allowed[0]))
            best = scaling.best_scaling(model, allowed, self.task, self.device)
            return _Needs(is_shared, dtype, allowed[best])

    @torch.no_grad()
    def _checked(self, network: nn.Module, needs: _Needs) -> Model:
        """Run the user's model once, which also gives lazy layers their weights."""
        model = self.around(copy.deepcopy(network) if needs.copying else network).eval()
        model.scale(needs.scaling)
        model.input_dtype = needs.input_dtype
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

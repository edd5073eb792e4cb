"""What the candidates of the `pretrained` space share: backbones, and their frozen features."""

from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from evaluators.trainer.data.samples import Samples
from evaluators.trainer.networks.backbones import Backbones
from evaluators.trainer.networks.pretrained import (
    STAGES,
    Preprocessing,
    Transferred,
    Trunk,
    read_by,
)
from evaluators.trainer.training.model import Model
from evaluators.trainer.training.recipe import TrainingSettings
from evaluators.trainer.training.setup import Setup
from evaluators.trainer.training.task import Task
from evaluators.trainer.training.transfer.extractor import Extractor
from evaluators.trainer.training.transfer.genes import RECIPE, RESOLUTIONS, SPACE, Design
from evaluators.trainer.training.transfer.head import Solution, solve

_SAMPLED, _LEAST_SPAN = 256, 0.1


class TransferSetup(Setup):
    picture_side = RESOLUTIONS[-1]

    def __init__(
        self,
        settings: TrainingSettings,
        device: str | None,
        resumed: str = "",
        settled: Mapping[str, float] | None = None,
    ) -> None:
        self.backbones = Backbones(settings.weights)
        super().__init__(settings, SPACE, device, resumed, settled)
        uniform = self.always_standardises
        self._preprocessing = Preprocessing(
            uniform or not _are_like_photographs(self.task), settings.crop, uniform
        )
        self.stop_if_asked: Callable[[], None] = lambda: None
        """Called between batches. It raises to stop them."""
        self._extractors: dict[tuple[str, int], Extractor] = {}
        self._proxies: dict[Design, dict[str, float]] = {}

    def use(self, settings: TrainingSettings) -> None:
        unset = {key: RECIPE[key] for key in RECIPE.keys() - settings.model_fields_set}
        super().use(settings.model_copy(update=unset))

    @cached_property
    def in_order(self) -> Samples:
        """The training data, so that each beginning of it is a fair sample."""
        return fairly_ordered(self.task.train)

    def extractor(self, design: Design) -> Extractor:
        if (key := (design.backbone, design.resolution)) not in self._extractors:
            whole = partial(self.trunk, design.backbone, design.resolution, STAGES)
            self._extractors[key] = Extractor(
                self, self.backbones[design.backbone], whole, self.in_order
            )
        return self._extractors[key]

    def trunk(self, name: str, resolution: int, stages: int) -> Trunk:
        self.task.splits.refuse_enlarging(resolution)
        shape = self.task.train.shape
        return Trunk(self.backbones[name], shape, resolution, stages, self._preprocessing)

    def around(self, network: nn.Module) -> Model:
        model = super().around(network)
        if isinstance(network, Trunk | Transferred) and not self._preprocessing.standardised:
            model.scale(model.scaling.of_inputs_times(1))
        return model

    def frozen_scores(self, design: Design) -> dict[str, float]:
        """Of a head on the frozen features of `proxy_samples` images, each left out in turn."""
        design = design.model_copy(update={"unfrozen": 0, "tuning_epochs": None})
        if design not in self._proxies:
            samples = self.in_order[: self.settings.proxy_samples]
            outputs = self._scaled(self._solve(design, samples, {}).left_out)
            targets = torch.from_numpy(samples.targets).to(self.device)
            loss = float(self.task.loss(outputs, targets, self.settings.recipe_for({})))
            self._proxies[design] = self.task.scores(outputs, targets) | {"loss": loss}
        return self._proxies[design]

    def fit_head(self, model: Model, config: dict[str, Any], samples: Samples) -> Tensor:
        """To the backbone as it was pretrained. Gives each sample's left-out outputs."""
        solution = self._solve(Design.of(config), samples, config)
        solution.write_to(_transferred(model).head)
        return self._scaled(solution.left_out)

    @torch.no_grad()
    def frozen_outputs(self, model: Model, config: dict[str, Any], samples: Samples) -> Tensor:
        """What the model gives, as long as its backbone is unchanged."""
        features = self.extractor(Design.of(config)).features(samples, self.stop_if_asked)
        return self._scaled(_transferred(model).head(features))

    @property
    def _may_be_pretrained(self) -> bool:
        return True

    def _built_in(self, config: dict[str, Any]) -> nn.Module:
        design = Design.of(config)
        trunk = self.trunk(design.backbone, design.resolution, design.stages)
        trunk.unfreeze(design.unfrozen)
        return Transferred(trunk, design.head, len(self.task.output_names))

    def _solve(self, design: Design, samples: Samples, config: dict[str, Any]) -> Solution:
        task, extractor = self.task, self.extractor(design)
        recipe = self.settings.recipe_for(config)
        features = extractor.features(samples, self.stop_if_asked)
        targets = torch.from_numpy(samples.targets).to(self.device)
        weights = task.sample_weights(targets, recipe)
        return solve(
            read_by(design.head, features, extractor.spans[: design.stages]),
            task.dense_targets(targets),
            features.new_ones(len(samples)) if weights is None else weights,
            lambda outputs: task.loss(self._scaled(outputs), targets, recipe),
        )

    def _scaled(self, outputs: Tensor) -> Tensor:
        if self.task.output_scale is None:
            return outputs
        scale, shift = (values.to(outputs.device) for values in self.task.output_scale)
        return outputs * scale + shift


def fairly_ordered(samples: Samples) -> Samples:
    """Shuffled. Classes keep their proportions throughout, and each comes up early."""
    samples = samples[np.random.default_rng(0).permutation(len(samples))]
    if samples.targets.dtype.kind != "i":
        return samples
    places = np.zeros(len(samples))
    for label in np.unique(samples.targets):
        rows = np.flatnonzero(samples.targets == label)
        places[rows] = np.arange(len(rows)) / len(rows)
    return samples[np.argsort(places, kind="stable")]


def _are_like_photographs(task: Task) -> bool:
    """Whether the values are spread over 0 to 1, unlike standard scores or a narrow band."""
    some = task.train[:: 1 + len(task.train) // _SAMPLED].read()
    top = 255 if some.dtype == np.uint8 else 1
    return bool(some.min() >= 0 and _LEAST_SPAN * top <= np.ptp(some) and some.max() <= top)


def _transferred(model: Model) -> Transferred:
    assert isinstance(model.network, Transferred)
    return model.network

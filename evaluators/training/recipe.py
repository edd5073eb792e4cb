"""The config keys that say what is trained, and how."""

from typing import Any, Literal, Self

from pydantic import Field, ValidationError, model_validator

from evaluators.data.settings import DataSettings
from evaluators.errors import ContractError
from evaluators.proxies import ALL_PROXIES, DEFAULT_PROXIES
from evaluators.references import Reference
from evaluators.settings import Section

_SIZE_KEYS = frozenset({"width", "depth"})


class Recipe(Section):
    """How a candidate is sized and trained. A gene of the same name overrides any of these."""

    width: int | None = Field(None, ge=2, le=4096)
    """A built-in network's first channel count. By default its benchmark's."""
    depth: int | None = Field(None, ge=1, le=100)
    """A built-in network's cells a stage. By default its benchmark's. Not for `darts`."""
    optimizer: Literal["sgd", "adamw"] = "sgd"
    """`sgd` has Nesterov momentum of 0.9."""
    lr: float | None = Field(None, gt=0, allow_inf_nan=False)
    """The peak learning rate. By default 0.1 for `sgd` and 0.003 for `adamw`."""
    weight_decay: float = Field(5e-4, ge=0, allow_inf_nan=False)
    """On all parameters."""
    batch_size: int = Field(128, ge=2)
    """At most: an epoch is cut into equal batches."""
    label_smoothing: float = Field(0, ge=0, lt=1)
    """Of the training loss."""
    auxiliary_weight: float = Field(0.4, ge=0, allow_inf_nan=False)
    """Of the loss of each further set of logits that your model returns while it trains."""
    flip: bool | None = None
    """Mirror half the training images. By default only for CIFAR and Fashion-MNIST."""
    shift: int | None = Field(None, ge=0, le=2048)
    """Move training images by up to this many pixels. By default an eighth of the shorter side."""


class TrainingSettings(Recipe, DataSettings):
    model: Reference | None = None
    """`build(config) -> nn.Module`, as "model.py:build". By default the space's own network."""
    proxies: tuple[Literal[ALL_PROXIES], ...] = DEFAULT_PROXIES  # type: ignore[valid-type]
    """The zero-cost proxies to score; `[]` for none."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """Of training. `auto` takes bfloat16 where the hardware gains by it. Validation is float32."""

    def recipe_for(self, config: dict[str, Any]) -> Recipe:
        # With the user's own model, genes called width and depth are that model's business.
        keys = Recipe.model_fields.keys() - (_SIZE_KEYS if self.model else set())
        try:
            return Recipe(**{key: config.get(key, getattr(self, key)) for key in keys})
        except ValidationError as error:
            problem = error.errors()[0]
            raise ContractError(
                f"the gene {problem['loc'][0]} is {problem['input']!r}: {problem['msg']}"
            ) from None

    @model_validator(mode="after")
    def _sizes_are_for_built_in_networks(self) -> Self:
        if self.model is not None and (self.width or self.depth):
            raise ValueError("width and depth size the built-in networks; your model sizes itself")
        return self

"""What describes a candidate of the `pretrained` space, and the ranges that are searched."""

from typing import Any, Literal, Self

from pydantic import Field, ValidationError

from evaluators.errors import ContractError
from evaluators.settings import Section

SPACE = "pretrained"
USUAL_BACKBONE = "resnet18.a1_in1k"
BACKBONES = (
    "mobilenetv3_small_100.lamb_in1k",
    "convnext_atto.d2_in1k",
    USUAL_BACKBONE,
    "vit_tiny_patch16_224.augreg_in21k_ft_in1k",
    "vit_small_patch14_dinov2.lvd142m",
)
"""The cheapest first."""
LARGER = {"vit_small_patch14_dinov2.lvd142m": "vit_base_patch14_dinov2.lvd142m"}
"""What `fit` also tries where a backbone leads, and the time allows."""
RESOLUTIONS = (32, 48, 64, 96, 128, 176, 224)
HEADS = ("last", "stages", "grid")
IMAGE_MS = "image_ms"
"""This attribute is the time that an image takes through all four stages of a frozen backbone."""

IS_TRAINED = {"unfrozen": {"min": 1}}
GENES: dict[str, dict[str, Any]] = {
    "backbone": {"choices": list(BACKBONES)},
    "resolution": {"choices": list(RESOLUTIONS[2:])},
    "stages": {"low": 2, "high": 4},
    "head": {"choices": list(HEADS)},
    "unfrozen": {"low": 0, "high": 4},
    "lr": {"low": 1e-5, "high": 1e-3, "log": True, "when": IS_TRAINED},
    "flip": {"choices": [False, True], "when": IS_TRAINED},
    "distortion": {"choices": [0.0, 0.25, 0.5], "when": IS_TRAINED},
}
RECIPE = {"optimizer": "adamw", "lr": 1e-4, "weight_decay": 0.01, "batch_size": 32}
"""Where neither a gene nor a key says otherwise."""


class Design(Section):
    backbone: str
    resolution: int = Field(ge=16, le=1024)
    stages: int = Field(default=4, ge=1, le=4)
    """How many of the backbone's four are kept."""
    head: Literal["last", "stages", "grid"] = "last"
    unfrozen: int = Field(default=0, ge=0, le=4)
    """How many of the last stages are trained."""
    tuning_epochs: int | None = Field(default=None, ge=1)
    """The training ends after this many epochs, if that is fewer than the search's."""

    @classmethod
    def of(cls, config: dict[str, Any]) -> Self:
        try:
            return cls(**{key: config[key] for key in cls.model_fields if key in config})
        except ValidationError as error:
            problem = error.errors()[0]
            raise ContractError(
                f"the gene {problem['loc'][0]} is {problem['input']!r}: {problem['msg']}"
            ) from None


def is_frozen(config: dict[str, Any]) -> bool:
    """Whether it is of this space, and needs no training beyond its head."""
    return "backbone" in config and not config.get("unfrozen")

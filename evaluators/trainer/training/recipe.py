"""The config keys that say what is trained, and how."""

from collections.abc import Mapping
from numbers import Real
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    PlainSerializer,
    PlainValidator,
    ValidationError,
    WithJsonSchema,
    model_validator,
)

from evaluators.errors import ContractError, did_you_mean
from evaluators.settings import Function, Reference, Section, name_of
from evaluators.trainer.data.settings import DataSettings
from evaluators.trainer.proxies import ALL_PROXIES, DEFAULT_PROXIES

_BALANCING = ("balanced", "adjusted")
_SIZE_KEYS = frozenset({"width", "depth"})


def _check_proxy(proxy: object) -> object:
    if callable(proxy) or proxy in ALL_PROXIES or (isinstance(proxy, str) and ":" in proxy):
        return proxy
    hint = did_you_mean(str(proxy).lower(), ALL_PROXIES) or f" They are {', '.join(ALL_PROXIES)}."
    raise ValueError(f'{proxy!r:.60} is not a proxy.{hint} Name your own as "file.py:function".')


def _check_weights(given: object) -> object:
    def is_within(weight: object, most: float) -> bool:
        return (
            isinstance(weight, Real) and not isinstance(weight, bool) and 0 <= float(weight) <= most
        )

    if isinstance(given, Mapping):
        if all(is_within(weight, 1e9) and weight > 0 for weight in given.values()):
            return {str(name): float(weight) for name, weight in given.items()}
    elif given is None or (isinstance(given, str) and given in _BALANCING) or is_within(given, 1):
        return given
    raise ValueError(
        'give "balanced", "adjusted", a number from 0 to 1, or classes with weights above 0, as '
        "{ cat = 2.5 }"
    )


def _check_latency(how: object) -> object:
    if callable(how) or how in ("device", "cpu", "onnx") or (isinstance(how, str) and ":" in how):
        return how
    raise ValueError(f'give "device", "cpu", "onnx" or "file.py:function", not {how!r:.60}')


Latency = Annotated[
    str | Function,
    PlainValidator(_check_latency),
    PlainSerializer(name_of, when_used="json"),
    WithJsonSchema({"type": "string"}),
]
Proxy = Annotated[
    str | Function,
    PlainValidator(_check_proxy),
    PlainSerializer(name_of, when_used="json"),
    WithJsonSchema({"type": "string"}),
]
ClassWeights = Annotated[
    Literal["balanced", "adjusted"] | float | dict[str, float] | None,
    BeforeValidator(_check_weights),
]


class Recipe(Section):
    """How a candidate is sized and trained. A gene of the same name overrides any of these."""

    width: int | None = Field(None, ge=2, le=4096)
    """A built-in network's first channel count. By default its benchmark's."""
    depth: int | None = Field(None, ge=1, le=100)
    """A built-in network's cells a stage. By default its benchmark's. Not for `darts`."""
    optimizer: Literal["sgd", "adamw", "muon"] = "sgd"
    """`sgd` has Nesterov momentum of 0.9. `muon` orthogonalises the steps of hidden layers, and
    is AdamW for the rest."""
    lr: float | None = Field(None, gt=0, allow_inf_nan=False)
    """The peak learning rate. By default 0.1 for `sgd` and 0.003 for the others."""
    weight_decay: float = Field(5e-4, ge=0, allow_inf_nan=False)
    """On all parameters."""
    batch_size: int = Field(128, ge=2)
    """At most: an epoch is cut into equal batches."""
    label_smoothing: float = Field(0, ge=0, lt=1)
    """Of the training loss."""
    class_weights: ClassWeights = None
    """In the training loss: `balanced`, a power from 0 to 1 of those weights, or each class's
    own, as `{ cat = 2.5 }`. `adjusted` balances by shifting the logits instead."""
    auxiliary_weight: float = Field(0.4, ge=0, allow_inf_nan=False)
    """Of the loss of each further set of logits that your model returns while it trains."""
    flip: bool | None = None
    """Mirror half the images, or reverse signals. By default only for CIFAR and Fashion-MNIST."""
    mirror_average: bool = False
    """The trained model averages its outputs for an input and its mirror, at twice the cost."""
    shift: int | None = Field(None, ge=0, le=2048)
    """Move training inputs by up to this many pixels or steps. By default an eighth of the
    shorter side, and 0 for a regression."""
    distortion: float = Field(0, ge=0, le=1)
    """How strongly training images are also turned, zoomed, recoloured and blanked in part."""
    mixing: float = Field(0, ge=0, le=1)
    """The share of batches whose inputs are blended in pairs, as are their losses (mixup)."""
    head_samples: int = Field(20_000, ge=4)
    """For `pretrained`: the head is first solved for on at most this many training images."""


class TrainingSettings(Recipe, DataSettings):
    model: Reference | None = None
    """`build(config) -> nn.Module`, as "model.py:build". By default the space's own network."""
    standardise_inputs: bool | Literal["bytes"] | None = None
    """Whether your model gets standard scores, or the inputs as they are: pictures from 0 to 1, or
    with `bytes` from 0 to 255. By default a trained one gets what it scores best on."""
    standardise_targets: bool | None = None
    """Likewise, whether your model gives a regression's standard scores, or the data's units."""
    loss: Reference | None = None
    """`loss(outputs, targets) -> Tensor`, as "loss.py:focal", in place of the task's own."""
    metrics: Reference | None = None
    """`metrics(outputs, targets) -> {name: number}`, which are reported as `val_name`."""
    proxies: tuple[Proxy, ...] = DEFAULT_PROXIES
    """The zero-cost proxies to score, with your own as "file.py:function"; `[]` for none."""
    graph_features: bool = True
    """Whether your own model's graph is traced with the proxies, to tell which are alike."""
    proxy_samples: int = Field(500, ge=4)
    """For `pretrained`: how many training images the scores of frozen features take."""
    weights: str | None = None
    """For `pretrained`: a folder with NAME.safetensors or NAME/model.safetensors for each backbone,
    in place of the hub."""
    crop: bool = False
    """For `pretrained`: show a backbone only the centre of each image, as timm evaluates it."""
    latency: Latency = "device"
    """Where `latency_ms` is measured: on the `device` that trains, on the `cpu`, under `onnx`
    Runtime, or by your own `measure(model, sample) -> ms`, as "device.py:measure"."""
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

    def idle_keys(self) -> dict[str, str]:
        """The recipe's keys that would change nothing, each with the reason."""
        idle: dict[str, str] = {}
        of_our_loss = ("class_weights", "label_smoothing")
        of_augmentation = ("flip", "mirror_average", "shift", "mixing")
        if self.task == "regression":
            idle |= dict.fromkeys(of_our_loss, "a regression has no classes")
        if self.loss is not None:
            idle |= dict.fromkeys(of_our_loss, "the loss is your own")
        if self.inputs == "arrays":
            idle |= dict.fromkeys(of_augmentation, "arrays are not augmented")
        if self.inputs != "images":
            idle["distortion"] = "only images are distorted"
        return idle

    @model_validator(mode="after")
    def _every_key_counts(self) -> Self:
        for key, reason in self.idle_keys().items():
            if getattr(self, key):
                raise ValueError(f"{key} would change nothing, as {reason}")
        return self

    @model_validator(mode="after")
    def _sizes_are_for_built_in_networks(self) -> Self:
        if self.model is not None and (self.width or self.depth):
            raise ValueError("width and depth size the built-in networks; your model sizes itself")
        return self

    @model_validator(mode="after")
    def _scalings_are_for_a_users_model(self) -> Self:
        for key in ("standardise_inputs", "standardise_targets"):
            if getattr(self, key) is not None and self.model is None:
                raise ValueError(f'{key} goes with a model of your own, as "model.py:build"')
        if self.standardise_targets is not None and self.task != "regression":
            raise ValueError('standardise_targets goes with task = "regression"')
        return self

"""The [evaluator] table of the built-in trainer."""

import json
from collections.abc import Callable
from typing import Self

from pydantic import PrivateAttr

from evaluators.errors import InputError, did_you_mean
from evaluators.settings import Context, Evaluator, EvaluatorSettings, name_of, short_name
from evaluators.trainer.proxies import ALL_PROXIES
from evaluators.trainer.training.recipe import Recipe, TrainingSettings
from evaluators.trainer.training.transfer import genes as pretrained

_LEAST_WIDTHS = {"nb101": 5}  # up to five nodes share the channels
_SIZES = {"width", "depth"}
_OF_BACKBONES = {"weights", "head_samples", "proxy_samples", "crop"}
_UNREAD = {"auxiliary_weight", *_OF_BACKBONES}


class TrainerSettings(TrainingSettings, EvaluatorSettings):
    """The built-in trainer."""

    imports = ("evaluators.trainer.training.evaluator",)
    _loader: Callable[[Context], Evaluator] | None = PrivateAttr(None)

    def loaded_by(self, loader: Callable[[Context], Evaluator]) -> Self:
        """Return the same settings for a caller who has the data open, and runs the jobs inline."""
        other = self.model_copy()
        other._loader = loader
        return other

    @property
    def name(self) -> str:
        return "trainer" if self.model is None else f"trainer of {name_of(self.model)}"

    def sources(self) -> dict[str, object]:
        own = {"loss": self.loss, "metrics": self.metrics}
        own |= {"latency": self.latency} if ":" in name_of(self.latency) else {}
        own |= {f"proxy {short_name(p)}": p for p in self.proxies if p not in ALL_PROXIES}
        return {"model": self.model} | {key: code for key, code in own.items() if code}

    def deciding(self) -> dict[str, object]:
        """The recipe's keys are in the fingerprint of the data."""
        return {"precision": self.precision}

    def load(self, context: Context) -> Evaluator:
        if self.model is None:
            self._check_built_in(context)
        if not context.resumed:  # a stored run may have such keys, and must still resume
            for key, reason in self._idle_in(context).items():
                if key in self.model_fields_set and getattr(self, key) is not None:
                    raise InputError(f"{key} would change nothing, as {reason}")
        from evaluators.trainer.training.evaluator import load_evaluator

        return self._loader(context) if self._loader else load_evaluator(self, context)

    def _idle_in(self, context: Context) -> dict[str, str]:
        """The keys that this search would not read, each with the reason."""
        if self.model is not None:
            return dict.fromkeys(sorted(_OF_BACKBONES), "the model is your own")
        idle = {"auxiliary_weight": "no built-in network has an auxiliary head"}
        if context.space == pretrained.SPACE:
            for key in sorted(context.genes & pretrained.GENES.keys() & Recipe.model_fields.keys()):
                value = json.dumps(getattr(self, key))
                idle[key] = (
                    "this space has a gene of that name. To fix it, write "
                    f"{key} = {{ choices = [{value}] }} under [space.genes]."
                )
        return idle

    def _check_built_in(self, context: Context) -> None:
        if context.space is None:
            raise InputError(
                'the trainer needs a network: give [space] a name such as "nb201", '
                'or [evaluator] a model = "model.py:build"'
            )
        if self.inputs == "arrays":
            raise InputError('arrays need a network of your own, as model = "model.py:build"')
        if self.inputs == "signals" and context.space != "mobile":
            raise InputError(f'{context.space} takes images. For signals, name the space "mobile".')
        for gene in sorted(context.genes & (idle := self.idle_keys()).keys()):
            raise InputError(f"the gene {gene!r} would change nothing, as {idle[gene]}")
        read = [key for key in Recipe.model_fields if key not in _UNREAD]
        if context.space == pretrained.SPACE:
            read = [
                *pretrained.Design.model_fields,
                "head_samples",
                *(k for k in read if k not in _SIZES),
            ]
            if self.width or self.depth:
                raise InputError("a backbone has its own width and depth: see the gene `stages`")
            if self.mirror_average or "mirror_average" in context.genes:
                raise InputError("mirror_average is not for a backbone, whose features are kept")
        elif given := self.model_fields_set & _OF_BACKBONES:
            raise InputError(f'{min(given)} goes with the space "{pretrained.SPACE}"')
        for gene in sorted(context.genes - set(read)):
            raise InputError(
                f"the gene {gene!r} would change nothing: without a model of your own, the "
                f"trainer reads {', '.join(read)}." + did_you_mean(gene, read)
            )
        if context.space == "darts" and (self.depth or "depth" in context.genes):
            raise InputError("a darts network's depth is part of it: set depth under [space]")
        if context.space == "mobile" and (self.width or self.depth or _SIZES & context.genes):
            raise InputError(
                "a mobile network's sizes are part of it: set max_width and depth under [space]"
            )
        least = _LEAST_WIDTHS.get(context.space, 0)
        if self.width and self.width < least:
            raise InputError(f"{context.space} needs a width of at least {least}")

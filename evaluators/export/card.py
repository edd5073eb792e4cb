"""The page that says what an exported model is, how well it does and how to run it."""

import json
import re
from dataclasses import dataclass, field
from typing import Any

from evaluators.data.images import some_of
from evaluators.review import ClassResult, never_predicted
from evaluators.training.wording import Wording

_MOST_CLASSES = 30
_PAGE = """\
# {words.title}

Found by an evoladder search. {training}

{fence}json
{config}
{fence}

It has {card.params:,.0f} parameters, and takes {card.flops:,.0f} multiply-adds {words.one_input}.

## Scores

{scores}

{verdict}{classes}## Use

`model.pt2` takes a float32 batch of any size, of shape (batch, {shape}),
{words.usage}

It was saved by torch {card.torch_version}. `weights.pt` is the bare network's `state_dict`, whose
inputs are `({words.inputs} - mean) / std` with these values for each channel:

    mean = {card.mean}
    std = {card.std}
{outputs}{mirror}"""
_MIRROR = """
`model.pt2` averages that network's outputs for an input and for its mirror, `flip(-1)`.
"""
_OUTPUTS = """
Its outputs are standard scores. In the units of the data they are `outputs * scale + offset`:

    scale = {}
    offset = {}
"""


@dataclass(frozen=True)
class Card:
    config: dict[str, Any]
    training: str
    """How it was trained, as a sentence that lacks its data."""
    training_samples: int
    scores: dict[str, dict[str, float]]
    """By split: "validation" unless it was retrained on that, and "test" if there is one.
    A remark may follow either, after a comma."""
    params: float
    flops: float
    shape: tuple[int, ...]
    wording: Wording
    mean: list[float]
    std: list[float]
    torch_version: str
    verdict: str = ""
    """Markdown on how it compares with baselines, if any were trained."""
    classes: dict[str, list[ClassResult]] = field(default_factory=dict)
    """How each class or label fares, in some of the splits."""
    output_scale: list[list[float]] | None = None
    averages_mirror: bool = False

    def markdown(self) -> str:
        config = json.dumps(self.config, indent=2, ensure_ascii=False)
        longest_run = max(map(len, re.findall("`+", config)), default=0)
        data = f"{self.training_samples:,} {self.wording.inputs}"
        return _PAGE.format(
            card=self,
            words=self.wording,
            training=f"{self.training} on {data}.",
            verdict=self.verdict and f"## Beside the baselines\n\n{self.verdict}\n\n",
            classes="".join(_recalls(*item) for item in self.classes.items() if item[1]),
            outputs=_OUTPUTS.format(*self.output_scale) if self.output_scale else "",
            mirror=_MIRROR * self.averages_mirror,
            config=config,
            fence="`" * max(3, longest_run + 1),  # so that no gene's value can close it
            scores=self._scores(),
            shape=", ".join(map(str, self.shape)),
        )

    def headlines(self, name: str | None = None) -> list[str]:
        """One metric of each split, by default the first; and the classes that it never gives."""
        name = name or next(iter(self.wording.metrics))
        title, form = self.wording.metrics[name]
        return [
            f"{part.capitalize()} {title}{comma}{remark}: {form.format(scores[name])}"
            for split, scores in self.scores.items()
            for part, comma, remark in [split.partition(", ")]
        ] + [
            f"It never predicts {some_of([repr(name) for name in names])}."
            for classes in self.classes.values()
            if (names := never_predicted(classes))
        ]

    def _scores(self) -> str:
        if not self.scores:
            return "None: the validation set was trained on, and the data has no test set."
        columns = self.wording.metrics
        rows = [["split", *(title for title, _ in columns.values())], ["---"] * (len(columns) + 1)]
        for split, scores in self.scores.items():
            rows.append([split, *(form.format(scores[n]) for n, (_, form) in columns.items())])
        table = "\n".join(f"| {' | '.join(row)} |" for row in rows)
        if "validation" in self.scores:
            table += "\n\nThe search chose this model by validation, so those scores flatter it."
        return table


def _recalls(split: str, classes: list[ClassResult]) -> str:
    def percent(share: float | None) -> str:
        return "–" if share is None else f"{share:.1%}"

    worst = sorted((one for one in classes if one.present), key=lambda one: one.recall or 0)
    rows = [
        f"| {_as_text(c.name)} | {c.present:,} | {percent(c.recall)} | {percent(c.precision)} |\n"
        for c in worst[:_MOST_CLASSES]
    ]
    which = f"the worst {_MOST_CLASSES}" if len(worst) > _MOST_CLASSES else "the worst first"
    return (
        f"## By class\n\nOn the {split.partition(', ')[0]} set, {which}:\n\n"
        f"| class | samples | recall | precision |\n| --- | --- | --- | --- |\n{''.join(rows)}\n"
    )


def _as_text(name: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~]", r"\\\g<0>", " ".join(name.split()))

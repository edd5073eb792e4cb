"""The page that says what an exported model is, how well it does and how to run it."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from evaluators.trainer.data.errors import some_of
from evaluators.trainer.review import ClassResult, never_predicted
from evaluators.trainer.training.task import Wording

_MOST_CLASSES = 30
_PAGE = """\
# {words.title}

Found by an evoladder search. {training}

{fence}json
{config}
{fence}

It has {card.params:,.0f} parameters, and takes {card.flops:,.0f} multiply-adds {words.one_input}.

{licence}## Scores

{scores}

{verdict}{classes}## Use

`model.pt2` takes {batch} of any size, of shape (batch, {shape}),
{words.usage}

```python
import hashlib
import io
import json

import torch

with open("model.pt2", "rb") as file:
    program = file.read()
# torch would run a pickle in the file, so only the one that was exported is loaded.
if hashlib.sha256(program).hexdigest() != "{card.digest}":
    raise ValueError("model.pt2 is not the file that this card describes")
model = torch.export.load(io.BytesIO(program)).module()
with open("classes.json", encoding="utf-8") as file:
    names = json.load(file)
{words.inputs} = {example}
outputs = model({words.inputs})[0]
print({words.answer})
```

`evoladder predict` does all this for files. It runs no code from this folder, so use it for a model
whose sender you do not know.

It was saved by torch {card.torch_version}. `weights.pt` is the bare network's `state_dict`, for
`torch.load(file, weights_only=True)`. That network's inputs are `({words.inputs} - mean) / std`,
with these values for each channel:

    mean = {card.mean}
    std = {card.std}
{outputs}{mirror}"""
_FLATTERED = "The search chose this model by the validation set, so scores on that flatter it."
_UNTESTED = (
    "No data is left that chose nothing: for such a score, search with a test set, or with "
    "`test = 0.15` under [evaluator]."
)
_NON_COMMERCIAL = re.compile(r"-nc\b|non-?commercial")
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
    """This says how the model was trained, as a sentence that lacks its data."""
    training_samples: int
    scores: dict[str, dict[str, float]]
    """This model's scores go by split: "test", and "validation" or the part of it that was never
    trained on. A remark may follow either, after a comma."""
    params: float
    flops: float
    shape: tuple[int, ...]
    wording: Wording
    mean: list[float]
    std: list[float]
    torch_version: str
    digest: str
    """This is the SHA-256 of `model.pt2`."""
    takes_integers: bool = False
    backbone: tuple[str, str | None] | None = None
    """These are the name and the licence of the pretrained network that the model holds."""
    remarks: Sequence[str] = ()
    """These sentences remark on the scores."""
    verdict: str = ""
    """This Markdown says how the model compares with baselines, if any were trained."""
    classes: dict[str, list[ClassResult]] = field(default_factory=dict)
    """This says how each class or label fares, in some of the splits."""
    output_scale: list[list[float]] | None = None
    averages_mirror: bool = False

    def markdown(self) -> str:
        config = json.dumps(self.config, indent=2, ensure_ascii=False)
        longest_run = max(map(len, re.findall("`+", config)), default=0)
        data = f"{self.training_samples:,} {self.wording.inputs}"
        shape = ", ".join(map(str, self.shape))
        zeros = f"torch.zeros(1, {shape}, dtype=torch.int64)"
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
            shape=shape,
            batch="an int64 batch" if self.takes_integers else "a float32 batch",
            example=zeros if self.takes_integers else f"torch.rand(1, {shape})",
            licence="".join(f"## Licence\n\n{sentence}\n\n" for sentence in self._licence()),
        )

    def headlines(self, name: str | None = None) -> list[str]:
        """Spell out one metric of each split, by default the first, and what to know beside it."""
        name = name or next(iter(self.wording.metrics))
        title, form = self.wording.metrics[name]
        scores = [
            f"{part.capitalize()} {title}{comma}{remark}: {form.format(scores[name])}"
            for split, scores in self.scores.items()
            for part, comma, remark in [split.partition(", ")]
        ]
        absent = [
            f"It never predicts {some_of([repr(name) for name in names])}."
            for classes in self.classes.values()
            if (names := never_predicted(classes))
        ]
        untested = [] if self._has("test") else [f"{_FLATTERED} {_UNTESTED}"]
        return [*scores, *self.remarks, *untested, *absent, *self._licence()]

    def _has(self, part: str) -> bool:
        return any(split.startswith(part) for split in self.scores)

    def _scores(self) -> str:
        columns = self.wording.metrics
        rows = [["split", *(title for title, _ in columns.values())], ["---"] * (len(columns) + 1)]
        for split, scores in self.scores.items():
            rows.append([split, *(form.format(scores[n]) for n, (_, form) in columns.items())])
        table = "\n".join(f"| {' | '.join(row)} |" for row in rows)
        sentences = [
            "These are the scores of this very model.",
            *[_FLATTERED] * self._has("validation"),
            "The test set chose nothing." if self._has("test") else _UNTESTED,
        ]
        return f"{table}\n\n{' '.join([*sentences, *self.remarks])}"

    def _licence(self) -> list[str]:
        if self.backbone is None:
            return []
        name, licence = self.backbone
        holds = f"It holds the weights of timm's `{name}`"
        if licence in (None, "unknown"):
            return [f"{holds}, for which timm names no licence. Find out their terms before use."]
        forbids = ", which forbids commercial use" * bool(_NON_COMMERCIAL.search(str(licence)))
        return [f"{holds}, under the licence {licence}{forbids}."]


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

"""The page that says what an exported model is, how well it does and how to run it."""

import json
import re
from dataclasses import dataclass
from typing import Any

_PAGE = """\
# Image classifier

Found by an evoladder search. {training}

{fence}json
{config}
{fence}

It has {card.params:,.0f} parameters, and takes {card.flops:,.0f} multiply-adds an image.

## Scores

{scores}

## Use

`model.pt2` takes a float32 batch of any size, of shape (batch, {shape}),
{scale}. Resize other images to that size, bilinearly and
without cropping. Normalisation is inside. It gives one logit for each name in `classes.json`.

```python
import json
import torch

model = torch.export.load("model.pt2").module()
with open("classes.json", encoding="utf-8") as file:
    classes = json.load(file)
images = torch.rand(1, {shape})
print(classes[model(images).argmax(1)[0]])
```

It was saved by torch {card.torch_version}. `weights.pt` is the bare network's `state_dict`, whose
inputs are `(images - mean) / std` with these values for each channel:

    mean = {card.mean}
    std = {card.std}
"""
_COLUMNS = {"acc": "accuracy", "balanced_acc": "balanced accuracy", "macro_f1": "macro-F1"}


@dataclass(frozen=True)
class Card:
    config: dict[str, Any]
    epochs: int
    retrained: bool
    training_images: int
    scores: dict[str, dict[str, float]]
    """By split: "validation" unless it was retrained on that, and "test" if there is one."""
    params: float
    flops: float
    shape: tuple[int, int, int]
    from_bytes: bool
    mean: list[float]
    std: list[float]
    torch_version: str

    def markdown(self) -> str:
        config = json.dumps(self.config, indent=2, ensure_ascii=False)
        longest_run = max(map(len, re.findall("`+", config)), default=0)
        how = "retrained from scratch" if self.retrained else "trained"
        return _PAGE.format(
            card=self,
            training=f"It was {how} for {self.epochs} epochs on {self.training_images:,} images.",
            config=config,
            fence="`" * max(3, longest_run + 1),  # so that no gene's value can close it
            scores=self._scores(),
            shape=", ".join(map(str, self.shape)),
            scale="with bytes divided by 255" if self.from_bytes else "scaled as the data was",
        )

    def _scores(self) -> str:
        if not self.scores:
            return "None: the validation images were trained on, and the data has no test set."
        rows = [["split", *_COLUMNS.values(), "loss"], ["---"] * (len(_COLUMNS) + 2)]
        for split, scores in self.scores.items():
            rows.append([split, *(f"{scores[n]:.2f}%" for n in _COLUMNS), f"{scores['loss']:.4f}"])
        table = "\n".join(f"| {' | '.join(row)} |" for row in rows)
        if "validation" in self.scores:
            table += "\n\nThe search chose this model by validation, so those scores flatter it."
        return table

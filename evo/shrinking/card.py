"""The page that says what was cut from a model, what that cost, and how to run what is left."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from evaluators.architectures.cut import BLOCK, Cut, CutTable
from evaluators.shrinking.lesson import ACCURACY, AGREEMENT, DIVERGENCE, METRIC

_TITLES = {
    ACCURACY: ("accuracy", "{:.2f}%"),
    METRIC: ("your metric", "{:.4g}"),
    AGREEMENT: ("agreement with the original", "{:.2f}%"),
    DIVERGENCE: ("divergence from it", "{:.4f}"),
}
ORIGINAL, WRITTEN = "the original", "this model"
_USE = """
## Use

It takes {inputs}.

```python
import evo

model = evo.load_model("FOLDER")  # an nn.Module that can be trained on
```

That reads `graph.json` and `model.safetensors`, which hold no code and no pickle. Without
evoladder, use `torch.export.load("model.pt2").module()`{program}.
That returns a dict in place of an object such as a `ModelOutput`.{onnx}
"""


@dataclass(frozen=True)
class Card:
    cut: Cut
    table: CutTable
    is_uniform: bool
    whole: Mapping[str, str]
    """These layers could not be cut, each for a reason."""
    latency_ms: tuple[float, float]
    """The original's comes first, as in `params`."""
    params: tuple[int, int]
    timed: str
    """This says in what runtime and on what inputs."""
    inputs: str
    scores: Mapping[str, Mapping[str, float]]
    tested: int
    remarks: Sequence[str]
    program_ms: float | None
    has_onnx: bool

    @property
    def speedup(self) -> float:
        return self.latency_ms[0] / self.latency_ms[1]

    def headlines(self) -> list[str]:
        (before, after), (size, left) = self.latency_ms, self.params
        lines = [
            f"It is {self.speedup:.2f} times as fast: {after:.3g} ms against {before:.3g}, "
            f"{self.timed}.",
            f"It has {left:,} parameters, of {size:,}.",
        ]
        for name, (title, form) in _TITLES.items():
            if name in self.scores[WRITTEN]:
                own, original = (form.format(self.scores[n][name]) for n in (WRITTEN, ORIGINAL))
                beside = f", against {original}" * (name in (ACCURACY, METRIC))
                lines.append(
                    f"On {self.tested:,} samples that chose nothing, {title} is {own}{beside}."
                )
                break
        uniform = "No searched cut beat the uniform one, so this is that, trained on."
        return [*lines, *self.remarks, *[uniform] * self.is_uniform]

    def in_brief(self) -> str:
        return f"  {self.speedup:.2f} times as fast. {self.headlines()[2]}"

    def summary(self) -> dict[str, Any]:
        """Return the card's text and tables, for the report."""
        return {"headlines": self.headlines(), "tables": dict(self._tables())}

    def markdown(self) -> str:
        program = f", which takes {self.program_ms:.3g} ms" if self.program_ms else ""
        onnx = f" `model.onnx` is the same for ONNX Runtime{', in int8' * self.cut.int8}."
        return "".join(
            [
                "# A model that evoladder has shrunk\n\n",
                *(f"{_as_text(line)}\n" for line in self.headlines()),
                *(f"\n## {title}\n\n{_table(rows)}\n" for title, rows in self._tables()),
                _USE.format(
                    inputs=_as_text(self.inputs), program=program, onnx=onnx * self.has_onnx
                ),
            ]
        )

    def _tables(self) -> Iterator[tuple[str, list[list[str]]]]:
        """Yield each table's title, and its rows from the header on."""
        forms = {name: titles for name, titles in _TITLES.items() if name in self.scores[WRITTEN]}
        rows = [
            [who, *(form.format(own[n]) for n, (_, form) in forms.items())]
            for who, own in self.scores.items()
        ]
        yield "Scores", [["", *(title for title, _ in forms.values())], *rows]
        yield "What was cut", [["part", "of", "before", "after"], *self._cuts()]
        if self.whole:
            yield "What stays whole", [["layer", "why"], *map(list, self.whole.items())]

    def _cuts(self) -> Iterator[list[str]]:
        if self.cut.size:
            yield ["the image", "pixels in height", str(self.table.whole.size), str(self.cut.size)]
        for part, width in zip(self.table.parts, self.cut.widths, strict=True):
            if part.kind != BLOCK and width:
                yield [part.name, part.kind, str(part.widths[-1]), str(width)]
            elif not width and (part.block < 0 or self.cut.widths[part.block]):
                yield [part.name, "the whole block", "1", "0"]


def _table(rows: Sequence[Sequence[str]]) -> str:
    ruled = (rows[0], ["---"] * len(rows[0]), *rows[1:])
    return "\n".join(f"| {' | '.join(map(_as_text, row))} |" for row in ruled)


def _as_text(text: str) -> str:
    return re.sub(r"[\\*\[\]<>|&~]", r"\\\g<0>", " ".join(text.split()))

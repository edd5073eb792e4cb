"""How messages and an exported model's card speak of a task."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from evaluators.trainer.data.splits import Splits

_USAGE = """\
{preparation} Normalisation is inside.
It gives one {reading.output} for each name in `classes.json`.{reading.remark}"""


@dataclass(frozen=True)
class Reading:
    """How a model's outputs are read."""

    model: str
    output: str
    code: str
    """Turns one input's `outputs` and their `names` into an answer."""
    remark: str = ""


@dataclass(frozen=True)
class Wording:
    title: str
    one_input: str
    inputs: str
    outputs: str
    metrics: Mapping[str, tuple[str, str]]
    """Each one's title and format, the chief one first."""
    usage: str
    """Markdown on how to prepare inputs and read outputs."""
    answer: str
    """Code that turns one input's `outputs` and their `names` into an answer."""


def wording_of(splits: Splits, reading: Reading, metrics: Mapping[str, tuple[str, str]]) -> Wording:
    noun = splits.loader.inputs.noun
    return Wording(
        title=f"{noun.capitalize()} {reading.model}",
        one_input=f"{'an' if noun[0] in 'aeiou' else 'a'} {noun}",
        inputs=f"{noun}s",
        outputs=f"{reading.output}s",
        metrics=metrics,
        usage=_USAGE.format(preparation=_preparation(splits), reading=reading),
        answer=reading.code,
    )


def _preparation(splits: Splits) -> str:
    source, settings = splits.source, splits.loader.settings
    scale = "scaled as the data was"
    if rate := source.decoding.sample_rate:
        scale = f"from -1 to 1, at {rate:,} samples a second"
    elif source.sixteen_bits:
        scale = "with 16-bit values divided by 65535, and grey repeated as RGB"
    elif splits.train.stored.dtype == np.uint8:
        scale = "with bytes divided by 255"
    elif splits.train.stored.dtype == np.int64:
        scale = "with the whole numbers that the data had"
    if source.decoding.pages == "channels":
        scale += ", and a file's pages as its channels"
    if settings.inputs == "images":
        return f"{scale}. Resize other images to that size, bilinearly and\nwithout cropping."
    if settings.length:
        return f"{scale}. Cut longer signals, and pad shorter ones with zeros at the end."
    return f"{scale}."

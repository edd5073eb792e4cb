"""What users call the parts of their data."""

import re
from typing import Literal

Part = Literal["train", "val", "test", "unlabelled"]

_SPELLINGS: dict[Part, tuple[str, ...]] = {
    "train": ("train", "training", "trn", "trainval"),
    "val": ("val", "valid", "validation", "validate", "dev", "eval", "evaluation"),
    "test": ("test", "testing", "tst", "holdout"),
    "unlabelled": ("unlabelled", "unlabeled", "pred", "predict", "prediction", "inference"),
}
_PARTS = {
    spelling + ending: part
    for part, spellings in _SPELLINGS.items()
    for spelling in spellings
    for ending in ("", "s", "set", "data", "dataset", "images", "imgs")
}
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[0-9]+")


def words(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]


def part_of(name: str) -> Part | None:
    """As in `seg_train`, `Validation Set` or `test2017`. None for `train_test` and `constraint`."""
    found = {_PARTS[word] for word in words(name) if word in _PARTS}
    if "unlabelled" in found:
        return "unlabelled"
    if found == {"train", "val"}:  # both together, to be split
        return "train"
    return found.pop() if len(found) == 1 else None


def names_only_a_part(name: str) -> bool:
    """`train` does, whereas `freight_train` may be a class."""
    return "".join(words(name)) in _PARTS

"""What a model gets right and wrong, as a checkpoint keeps it for reports. No torch is needed."""

from pathlib import Path

from pydantic import BaseModel, ConfigDict, ValidationError

from evaluators.trainer.review_file import REVIEW_FILE


class _Part(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True, ser_json_inf_nan="constants")


class ClassResult(_Part):
    """This counts the samples that have a class or label, that get it, and that do both."""

    name: str
    present: int
    predicted: int
    right: int

    @property
    def recall(self) -> float | None:
        return self.right / self.present if self.present else None

    @property
    def precision(self) -> float | None:
        return self.right / self.predicted if self.predicted else None


class Mistake(_Part):
    source: str
    truth: str
    answer: str
    picture: str | None
    """This is a PNG in base64, of the input as the model saw it."""


class Review(_Part):
    samples: int
    classes: list[ClassResult] = []
    confusions: list[tuple[int, int, int]] = []
    """Each holds a true class, a predicted one and a count, if samples have a single class."""
    numbers: dict[str, list[tuple[float, float]]] = {}
    """For each of a regression's targets, these are some samples' true and predicted values."""
    mistakes: list[Mistake] = []
    """The worst mistake comes first."""


def never_predicted(classes: list[ClassResult]) -> list[str]:
    return [one.name for one in classes if one.present and not one.predicted]


def read_review(checkpoint: Path | None) -> Review | None:
    """Read a checkpoint's review, or return None if it has none or that is damaged."""
    if checkpoint is None:
        return None
    try:
        return Review.model_validate_json((checkpoint / REVIEW_FILE).read_bytes())
    except (OSError, ValidationError):
        return None

"""Turn a CSV of texts into batches, with a Hugging Face model's own tokenizer."""

import gzip
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from evaluators import csv_format
from evaluators.errors import InputError, did_you_mean
from evaluators.shrinking.signature import LABELS

_TEXTS, _LABELS = ("text", "sentence"), ("label", "labels")
_BATCH_SIZE, _NO_LABEL = 64, -100


def batches_of_texts(
    file: Path, folder: Path, model: Any, target: Sequence[str] | str | None
) -> tuple[list[dict[str, torch.Tensor]], list[str]]:
    """Return batches of texts of about one length, and any remarks for the user."""
    import transformers

    texts, labels = _columns(file, [target] if isinstance(target, str) else target or ())
    if not any(folder.glob("tokenizer*")) and not any(folder.glob("vocab*")):
        raise InputError(f"{folder} has no tokenizer: save it there with tokenizer.save_pretrained")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    longest = min(tokenizer.model_max_length, getattr(model.config, "max_position_embeddings", 512))
    encoded = tokenizer(texts, truncation=True, max_length=longest)
    numbers, remarks = _numbers(labels, model.config, file)
    order, batches = sorted(range(len(texts)), key=lambda row: len(encoded["input_ids"][row])), []
    for start in range(0, len(order), _BATCH_SIZE):
        rows = order[start : start + _BATCH_SIZE]
        some = {name: [column[row] for row in rows] for name, column in encoded.items()}
        batches.append(dict(tokenizer.pad(some, return_tensors="pt")))
        batches[-1] |= {LABELS: torch.tensor([numbers[row] for row in rows])} if numbers else {}
    return batches, remarks


def _columns(file: Path, target: Sequence[str]) -> tuple[list[str], list[str]]:
    """Return the texts, and their labels if there are any."""
    opener = gzip.open if file.suffix.lower() == ".gz" else open
    try:
        with opener(file, "rt", encoding=csv_format.ENCODING, newline="") as lines:
            first = next(lines, "")
            delimiter, _ = csv_format.split_header(first)
            rows = csv_format.records(itertools.chain([first], lines), file, delimiter, strict=True)
            (_, headers), *records = list(rows) or [(0, [])]
    except UnicodeDecodeError:
        raise csv_format.not_utf8(file) from None
    except (OSError, EOFError) as error:
        raise InputError(f"{file} cannot be read: {error}") from None
    names = [header.lower() for header in headers]
    if len(target) > 1 or (target and target[0].lower() not in names):
        hint = did_you_mean(target[0], headers)
        raise InputError(
            f"`target` must be one of the columns of {file}: {', '.join(headers)}.{hint}"
        )
    labelling = [name.lower() for name in target] or _LABELS
    text, label = (
        next((names.index(n) for n in wanted if n in names), None) for wanted in (_TEXTS, labelling)
    )
    if text is None:
        raise InputError(
            f"{file} needs a column `text`, and may have `label`. "
            f"It has: {', '.join(headers)[:200]}"
        )
    for record in records:
        if len(record[1]) != len(headers):
            raise csv_format.wrong_length(file, record, headers, delimiter)
    kept = [cells for _, cells in records if cells[text]]
    if not kept:
        raise InputError(f"{file} has no texts")
    return [cells[text] for cells in kept], [] if label is None else [
        cells[label] for cells in kept
    ]


def _numbers(labels: list[str], config: Any, file: Path) -> tuple[list[int], list[str]]:
    """Number the labels as the model does. A model without names can only teach by its answers."""
    known = {str(name): int(number) for number, name in config.id2label.items()}
    given = {label for label in labels if label in known or not csv_format.is_missing(label)}
    if not given <= known.keys():
        numbered = {f"{n}{end}": n for n in known.values() for end in ("", ".0")}
        if given <= numbered.keys():
            known = numbered
        elif all(name == f"LABEL_{number}" for name, number in known.items()):
            return [], [
                "The labels were not used, as id2label in config.json has no names for them."
            ]
        else:
            wrong = min(given - known.keys())
            raise InputError(
                f"{file} has the label {wrong!r}, which id2label in the model's config.json lacks."
                + did_you_mean(wrong, known)
            )
    return [known.get(label, _NO_LABEL) for label in labels] if given else [], []

"""The models to shrink. Each is fine-tuned once from its published weights, and then kept."""

import csv
import gzip
import io
import math
import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import timm
import torch
import transformers
from PIL import Image
from torch import nn

from benchmarks.runs import SCRATCH
from evaluators.shrinking.precision import fast_arithmetic

RESNET, DINO = "resnet18.a1_in1k", "facebook/dinov2-small"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
JOBS = {
    "trash": (RESNET, "data/trash.zip", 96),
    "groceries": (DINO, "data/groceries.zip", 112),
    "clinc150": (MINILM, "data/clinc150.csv.gz", 32),
    "banking77": (MINILM, "data/banking77.csv.gz", 32),
    "cifar": (RESNET, "images/cifar10-4000.npz", 96),
}
"""Each has its network, its file, and the side of its images or the most tokens of a text."""
_MEAN, _STD = (
    torch.tensor(v).view(3, 1, 1) for v in ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
)
_BATCH_SIZE, _TEST_SHARE = 32, 0.3
_EPOCHS, _RATES = {RESNET: 20, DINO: 6, MINILM: 3}, {RESNET: 2e-3, DINO: 3e-5, MINILM: 2e-4}


@dataclass(frozen=True)
class Job:
    network: str
    model: nn.Module
    train: list
    """A batch of images is (inputs, labels), and one of texts a dict."""
    test: list


def logits(model, batch):
    if isinstance(batch, dict):
        outputs = model(**{name: tensor for name, tensor in batch.items() if name != "labels"})
    else:
        outputs = model(batch[0])
    return getattr(outputs, "logits", outputs)


def labels_of(batch):
    return batch["labels"] if isinstance(batch, dict) else batch[1]


def first_of(batch):
    """Return a batch of one sample."""
    return {n: t[:1] for n, t in batch.items()} if isinstance(batch, dict) else (batch[0][:1],)


def usual_sample(job: Job):
    """Return one sample, from a batch of the median length."""
    if job.network != MINILM:
        return first_of(job.train[0])
    return first_of(sorted(job.train, key=lambda b: b["input_ids"].shape[1])[len(job.train) // 2])


@torch.no_grad()
def accuracy(model, batches) -> float:
    hits = [logits(model.eval(), batch).argmax(1) == labels_of(batch) for batch in batches]
    return 100 * float(torch.cat(hits).float().mean())


def original_accuracy(name: str, job: Job) -> float:
    if not (kept := SCRATCH / f"{name}.txt").exists():
        kept.write_text(str(accuracy(job.model, job.test)))
    return float(kept.read_text())


def in_bfloat16():
    return fast_arithmetic(torch.device("cpu"))


def augmented(batch):
    """Mirror and shift a batch of images."""
    if isinstance(batch, dict):
        return batch
    images, side = batch[0], batch[0].shape[-1]
    images = torch.where(torch.rand(len(images), 1, 1, 1) < 0.5, images.flip(-1), images)
    top, left = torch.randint(2 * (side // 12) + 1, (2,)).tolist()
    padded = nn.functional.pad(images, [side // 12] * 4, mode="reflect")
    crop = padded[..., top : top + side, left : left + side]
    return crop.contiguous(memory_format=torch.channels_last), *batch[1:]


def load(name: str, data: Path) -> Job:
    network, file, size = JOBS[name]
    inputs, names, is_test = (_texts if network == MINILM else _images)(data / file, size)
    classes, numbers = np.unique(names, return_inverse=True)
    order = np.random.default_rng(0).permutation(len(names))
    is_test = np.argsort(order) < _TEST_SHARE * len(order) if is_test is None else is_test
    train, test = (
        _batches(inputs, torch.from_numpy(numbers), order[is_test[order] == side])
        for side in (False, True)
    )
    torch.manual_seed(0)
    job, kept = (
        Job(network, _pretrained(network, len(classes)), train, test),
        SCRATCH / f"{name}.pt",
    )
    if not kept.exists():
        _fine_tune(job)
        SCRATCH.mkdir(parents=True, exist_ok=True)
        torch.save(job.model.state_dict(), kept)
    job.model.load_state_dict(torch.load(kept, weights_only=True))
    job.model.eval()
    return job


def _images(file: Path, side: int):
    if file.suffix == ".npz":
        arrays = np.load(file)
        pictures, names, is_test = map(Image.fromarray, arrays["x_train"]), arrays["y_train"], None
    else:
        archive = zipfile.ZipFile(file)
        paths = sorted(Path(name) for name in archive.namelist() if name.endswith((".jpg", ".png")))
        pictures = (Image.open(io.BytesIO(archive.read(str(path)))) for path in paths)
        names, tested = [p.parent.name for p in paths], [p.name.startswith("test-") for p in paths]
        is_test = np.array(tested) if any(tested) else None
    pixels = np.stack([p.convert("RGB").resize((side, side), Image.BILINEAR) for p in pictures])
    return (
        (torch.from_numpy(pixels).permute(0, 3, 1, 2).contiguous() / 255 - _MEAN) / _STD,
        names,
        is_test,
    )


def _texts(file: Path, length: int):
    with gzip.open(file, "rt", encoding="utf-8", newline="") as lines:
        rows = list(csv.DictReader(lines))
    tokenizer = transformers.AutoTokenizer.from_pretrained(MINILM)
    options = {"padding": True, "truncation": True, "max_length": length, "return_tensors": "pt"}
    return (
        dict(tokenizer([row["text"] for row in rows], **options)),
        [r["label"] for r in rows],
        None,
    )


def _batches(inputs, labels, rows):
    pieces = torch.from_numpy(rows).split(_BATCH_SIZE)
    if not isinstance(inputs, dict):
        return [(inputs[piece], labels[piece]) for piece in pieces]
    lengths = [int(inputs["attention_mask"][piece].sum(1).max()) for piece in pieces]
    return [
        {name: column[piece, :length] for name, column in inputs.items()}
        | {"labels": labels[piece]}
        for piece, length in zip(pieces, lengths, strict=True)
    ]


def _pretrained(network: str, classes: int) -> nn.Module:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    if network == RESNET:
        return timm.create_model(network, pretrained=True, num_classes=classes)
    if network == DINO:
        return transformers.Dinov2ForImageClassification.from_pretrained(DINO, num_labels=classes)
    return transformers.BertForSequenceClassification.from_pretrained(MINILM, num_labels=classes)


def _fine_tune(job: Job) -> None:
    """The head is first fitted to the frozen features, so that few epochs are enough."""
    model, features = job.model.eval(), []
    head = model.fc if job.network == RESNET else model.classifier
    hook = head.register_forward_pre_hook(lambda _, given: features.append(given[0].float()))
    with hook, torch.no_grad(), in_bfloat16():
        labels = torch.cat([(logits(model, batch), labels_of(batch))[1] for batch in job.train])
    rows = torch.cat(features)
    mean, scale = rows.mean(0), rows.std(0).mean()
    probe = torch.optim.LBFGS(head.parameters(), max_iter=60)

    def probe_loss():
        probe.zero_grad()
        error = nn.functional.cross_entropy(head((rows - mean) / scale), labels)
        (error := error + 1e-3 * head.weight.square().sum()).backward()
        return error

    probe.step(probe_loss)
    head.weight.data /= scale
    head.bias.data -= head.weight.data @ mean
    steps = _EPOCHS[job.network] * len(job.train)
    optimizer = torch.optim.AdamW(model.parameters(), _RATES[job.network], fused=True)
    model.train()
    for step in range(steps):
        batch = augmented(job.train[int(torch.randint(len(job.train), ()))])
        shape = min(10 * (step + 1) / steps, (1 + math.cos(math.pi * step / steps)) / 2)
        optimizer.param_groups[0]["lr"] = shape * _RATES[job.network]
        with in_bfloat16():
            loss = nn.functional.cross_entropy(logits(model, batch).float(), labels_of(batch))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

"""The trainer beside a plain DataLoader and torchvision loop.

Both train the same NAS-Bench-201 network on the same CIFAR-10 images with the same augmentation,
optimiser and schedule, and validate after each epoch. Each run is a process of its own, as the
trainer changes how memory is allocated. On the CPU the clock is one thread's CPU time.
"""

import math
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import pandas as pd
import torch
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from benchmarks.arguments import data_parser
from evaluators.trainer.data.samples import Samples
from evaluators.trainer.networks import BUILDERS
from evaluators.trainer.training.batches import Feed
from evaluators.trainer.training.evaluator import open_setup
from evaluators.trainer.training.hardware import keep_freed_memory
from evaluators.trainer.training.loop import Training
from evaluators.trainer.training.model import channel_statistics
from evaluators.trainer.training.settings import TrainerSettings
from evaluators.trainer.training.setup import Setup

ARCH = "|nor_conv_3x3~0|+|nor_conv_3x3~0|avg_pool_3x3~1|+|skip_connect~0|nor_conv_1x1~1|nor_conv_3x3~2|"  # noqa: E501
WIDTH, DEPTH, BATCH = 16, 1, 64
GPU_LOADER_WORKERS = 4
PRECISIONS = {"plain": "float32", "trainer, float32": "float32", "trainer": "auto"}

Epoch = Callable[[int], float]
"""Trains that epoch, and returns the validation accuracy."""


class Pictures(Dataset):
    """As torchvision's CIFAR10 serves its array."""

    def __init__(self, images: Samples, transform: Callable) -> None:
        self.pixels, self.labels, self.transform = images.read(), images.targets, transform

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, row: int) -> tuple[torch.Tensor, int]:
        return self.transform(Image.fromarray(self.pixels[row])), self.labels[row]


def plain_loop(setup: Setup, seed: int, epochs: int) -> Epoch:
    torch.manual_seed(seed)
    device = setup.device
    model = BUILDERS["nb201"](ARCH, 3, 10, WIDTH, DEPTH).to(device)
    finish = [transforms.ToTensor(), transforms.Normalize(*channel_statistics(setup.task.train))]
    augment = [transforms.RandomCrop(32, padding=4), transforms.RandomHorizontalFlip()]
    options = (
        {"num_workers": GPU_LOADER_WORKERS, "pin_memory": True, "persistent_workers": True}
        if device.type == "cuda"
        else {}
    )
    train = Pictures(setup.task.train, transforms.Compose(augment + finish))
    validation = Pictures(setup.task.validation, transforms.Compose(finish))
    loader = DataLoader(train, BATCH, shuffle=True, **options)
    validation_loader = DataLoader(validation, 2 * BATCH, **options)
    optimizer = torch.optim.SGD(model.parameters(), 0.1, 0.9, weight_decay=5e-4, nesterov=True)
    total = epochs * len(loader)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer,
        lambda step: min(20 * (step + 1) / total, 1) * (1 + math.cos(math.pi * step / total)) / 2,
    )

    def epoch(_: int) -> float:
        model.train()
        for images, labels in loader:
            loss = nn.functional.cross_entropy(model(images.to(device)), labels.to(device))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
            loss.item()  # as for a running mean
        model.eval()
        with torch.no_grad():
            right = sum(
                (model(images.to(device)).argmax(1).cpu() == labels).sum().item()
                for images, labels in validation_loader
            )
        return 100 * right / len(validation)

    return epoch


def our_loop(setup: Setup, seed: int, epochs: int) -> Epoch:
    keep_freed_memory()
    training = Training(setup, Feed(setup.task.train, setup.device), {"arch": ARCH}, seed, epochs)
    validation = Feed(setup.task.validation, setup.device)

    def epoch(number: int) -> float:
        training.run_epoch(number)
        return training.score(validation)["acc"]

    return epoch


def measure(loop: str, seed: int, images: Path, device: str, epochs: int) -> dict[str, float]:
    """The first epoch warms up, and is not timed."""
    torch.set_num_threads(1)
    settings = TrainerSettings(
        data=images,
        width=WIDTH,
        depth=DEPTH,
        batch_size=BATCH,
        flip=True,
        precision=PRECISIONS[loop],
    )
    setup = open_setup(settings, "nb201", device)
    epoch = (plain_loop if loop == "plain" else our_loop)(setup, seed, epochs)
    clock = time.perf_counter if device == "cuda" else time.process_time
    epoch(1)
    started = clock()
    accuracies = [epoch(number) for number in range(2, epochs + 1)]
    return {"seconds an epoch": (clock() - started) / (epochs - 1), "accuracy": accuracies[-1]}


def measure_apart(*run: object) -> dict[str, float]:
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(measure, *run).result()


def main() -> None:
    parser = data_parser(__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--epochs", type=int, default=5)
    args = parser.parse_args()
    images = args.data / "images" / "cifar10-4000.npz"
    if args.device == "cuda" and not torch.cuda.is_available():
        print("Skipped: there is no GPU.")
        return
    if not images.is_file():
        print(f"Skipped: the CIFAR-10 sample {images} is absent.")
        return
    runs = pd.DataFrame(
        {"loop": loop, **measure_apart(loop, seed, images, args.device, args.epochs)}
        for seed in range(args.seeds)
        for loop in PRECISIONS
    )
    table = runs.groupby("loop").agg(["mean", "std"])
    seconds = table["seconds an epoch", "mean"]
    table["times faster"] = seconds["plain"] / seconds
    print(table.round(2).to_string())


if __name__ == "__main__":
    main()

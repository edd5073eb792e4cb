"""Your own PyTorch loop. A resumed training ends on the very weights of an unbroken one.

evoladder check search.toml && evoladder run search.toml
"""

import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.nn.functional import cross_entropy

BATCH, TRAINING_IMAGES = 64, 1200

digits = load_digits()
IMAGES = torch.tensor(digits.images / 16, dtype=torch.float32).unsqueeze(1)
LABELS = torch.tensor(digits.target)


def build(genes):
    layers, channels = [], 1
    for _ in range(genes["depth"]):
        layers.append(nn.Conv2d(channels, genes["width"], 3, padding=1))
        channels = genes["width"]
        if genes["norm"] == "batch":
            layers.append(nn.BatchNorm2d(channels))
        elif genes["norm"] == "group":
            layers.append(nn.GroupNorm(genes["groups"], channels))
        layers.append(nn.ReLU())
    return nn.Sequential(*layers, nn.MaxPool2d(2), nn.Flatten(), nn.Linear(channels * 16, 10))


def attributes(genes):
    """Known before training, so constraints can use it."""
    return {"params": sum(weights.numel() for weights in build(genes).parameters())}


def train(job):
    torch.manual_seed(job.seed)
    images, labels = IMAGES.to(job.device), LABELS.to(job.device)
    model = build(job.config).to(job.device)
    optimizer = torch.optim.SGD(model.parameters(), job.config["lr"], momentum=0.9)
    # The schedule spans a full training, wherever this job stops.
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, job.full_epochs)
    parts = {"model": model, "optimizer": optimizer, "schedule": schedule}
    if job.checkpoint:
        state = torch.load(job.checkpoint / "state.pt", map_location=job.device)
        for name, part in parts.items():
            part.load_state_dict(state[name])

    for epoch in job.epochs:
        torch.manual_seed(job.seed + epoch)  # so there is no random state to save
        model.train()
        for batch in torch.randperm(TRAINING_IMAGES).split(BATCH):
            optimizer.zero_grad()
            cross_entropy(model(images[batch]), labels[batch]).backward()
            optimizer.step()
        schedule.step()

        model.eval()
        with torch.no_grad():
            logits, truth = model(images[TRAINING_IMAGES:]), labels[TRAINING_IMAGES:]
        accuracy = (logits.argmax(1) == truth).float().mean()
        job.report(epoch, val_acc=accuracy, val_loss=cross_entropy(logits, truth))
        with job.save() as folder:
            state = {name: part.state_dict() for name, part in parts.items()}
            torch.save(state, folder / "state.pt")

"""An ordinary training script, which knows nothing of the search: softmax regression on digits."""

import argparse
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--lr", type=float, default=0.1)
parser.add_argument("--momentum", type=float, default=0.0)
parser.add_argument("--nesterov", action="store_true")
parser.add_argument("--epochs", type=int, default=10)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--output", type=Path, default=Path("output"))
args = parser.parse_args()

pixels, labels = load_digits(return_X_y=True)
x, y = pixels / 16, np.eye(10)[labels]
weights, velocity = np.zeros((64, 10)), np.zeros((64, 10))
random = np.random.default_rng(args.seed)


def chances(rows):
    logits = x[rows] @ weights
    odds = np.exp(logits - logits.max(1, keepdims=True))
    return odds / odds.sum(1, keepdims=True)


for epoch in range(args.epochs):
    for batch in random.permutation(1200).reshape(-1, 8):
        gradient = x[batch].T @ (chances(batch) - y[batch]) / len(batch)
        velocity = args.momentum * velocity + gradient
        weights -= args.lr * (gradient + args.momentum * velocity if args.nesterov else velocity)
    held_out = chances(slice(1200, None))
    loss = -np.log((held_out * y[1200:]).sum(1) + 1e-12).mean()
    accuracy = (held_out.argmax(1) == labels[1200:]).mean()
    print(f"Epoch {epoch}: validation loss {loss:.4f}, accuracy {accuracy:.1%}")

args.output.mkdir(exist_ok=True)
np.save(args.output / "weights.npy", weights)

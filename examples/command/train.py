"""A script as the evaluator. It imports nothing of evoladder, so it could be in any language.

It fits a noisy wave with Gaussian bumps, by stochastic gradient descent.

evoladder run search.toml
"""

import json
import math
import random
import sys
from pathlib import Path

job = json.load(sys.stdin)
bumps, spread, lr = (job["config"][gene] for gene in ("bumps", "spread", "lr"))

noise = random.Random(0)
points = [(x / 300, math.sin(x / 20) + noise.gauss(0, 0.1)) for x in range(300)]
training, validation = points[::2], points[1::2]


def features(x):
    return [math.exp(-(((x - bump / (bumps - 1)) / spread) ** 2)) for bump in range(bumps)]


def error(weights, x, y):
    return sum(w * f for w, f in zip(weights, features(x), strict=True)) - y


weights = [0.0] * bumps
if job["checkpoint"]:
    weights = json.loads(Path(job["checkpoint"], "weights.json").read_text())

for epoch in range(job["first_epoch"], job["last_epoch"] + 1):
    for x, y in random.Random(job["seed"] + epoch).sample(training, len(training)):
        step = lr * error(weights, x, y)
        weights = [w - step * f for w, f in zip(weights, features(x), strict=True)]
    val_loss = sum(error(weights, x, y) ** 2 for x, y in validation) / len(validation)
    print(f"@evoladder report {epoch} val_loss={val_loss}", flush=True)

    folder = Path(job["save_to"], str(epoch))
    folder.mkdir()
    (folder / "weights.json").write_text(json.dumps(weights))
    print("@evoladder save", flush=True)

"""Record a small grid sweep as a table, which can then be searched again and again for free.

python sweep.py && evoladder run search.toml
"""

import csv
import itertools
import time
from pathlib import Path

from sklearn.datasets import load_digits
from sklearn.neural_network import MLPClassifier

GRID = {"width": [8, 32, 128], "activation": ["relu", "tanh"], "lr": [1e-4, 1e-3, 1e-2, 1e-1]}
EPOCHS = 9

pixels, digits = load_digits(return_X_y=True)
training, validation = (pixels[::2] / 16, digits[::2]), (pixels[1::2] / 16, digits[1::2])


def record(width, activation, lr):
    row = {"gene:width": width, "gene:activation": activation, "gene:lr": lr}
    model = MLPClassifier([width], activation, learning_rate_init=lr, random_state=0)
    started = time.process_time()
    for epoch in range(1, EPOCHS + 1):
        model.partial_fit(*training, classes=range(10))
        row[f"val_acc@{epoch}"] = model.score(*validation)
        row[f"seconds@{epoch}"] = time.process_time() - started
    row["params"] = sum(weights.size for weights in model.coefs_ + model.intercepts_)
    return row


if __name__ == "__main__":
    rows = [record(*genes) for genes in itertools.product(*GRID.values())]
    with Path(__file__).with_name("sweep.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)

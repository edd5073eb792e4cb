"""Make up a stand-in for your own recordings: the vibration of machines, and their speeds."""

import csv
from pathlib import Path

import numpy as np

RATE, LENGTH = 1000, 256
rng = np.random.default_rng(0)
folder = Path(__file__).parent / "recordings"
folder.mkdir(exist_ok=True)
times = np.arange(LENGTH) / RATE

with (folder / "speeds.csv").open("w", newline="") as file:
    table = csv.writer(file)
    table.writerow(["file", "machine", "rpm", "split"])
    for machine in range(24):
        harmonics = rng.uniform(0.3, 1, (2, 3, 1)) * [[1], [0.5], [0.25]]  # its own, by sensor
        for take in range(20):
            rpm = rng.uniform(1200, 6000)
            angles = 2 * np.pi * rpm / 60 * np.outer([1, 2, 3], times)
            signal = (harmonics * np.sin(angles + rng.uniform(0, 7, (2, 3, 1)))).sum(axis=1)
            name = f"machine{machine}-{take}.npy"
            np.save(folder / name, signal + rng.normal(0, 0.2, signal.shape))
            table.writerow([name, machine, round(rpm), "test" if machine >= 20 else "train"])

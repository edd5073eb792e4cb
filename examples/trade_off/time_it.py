"""Export the best model within a limit, and time it on one thread with torch alone."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

run_directory, limit = sys.argv[1:]
with tempfile.TemporaryDirectory() as folder:
    # torch.export.load can run a pickle, so it gets only a file that this script has just had made.
    out = Path(folder, "model")
    subprocess.run(
        ["evoladder", "model", run_directory, "--out", out, "--where", limit], check=True
    )
    model = torch.export.load(out / "model.pt2").module()

torch.set_num_threads(1)
digit, milliseconds = torch.rand(1, 1, 8, 8), []
with torch.no_grad():
    for _ in range(1000):
        began = time.perf_counter()
        model(digit)
        milliseconds.append(1000 * (time.perf_counter() - began))
milliseconds.sort()
print(f"median {milliseconds[500]:.3f} ms, fastest {milliseconds[0]:.3f} ms")

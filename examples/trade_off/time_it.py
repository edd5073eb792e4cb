"""Time an exported model on one thread, with torch alone."""

import sys
import time

import torch

torch.set_num_threads(1)
model = torch.export.load(f"{sys.argv[1]}/model.pt2").module()
digit, milliseconds = torch.rand(1, 1, 8, 8), []
with torch.no_grad():
    for _ in range(1000):
        began = time.perf_counter()
        model(digit)
        milliseconds.append(1000 * (time.perf_counter() - began))
milliseconds.sort()
print(f"median {milliseconds[500]:.3f} ms, fastest {milliseconds[0]:.3f} ms")

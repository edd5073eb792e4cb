"""Commands written for the release of format 3. They are never edited to suit a later one."""

import csv
import io
from contextlib import redirect_stdout
from importlib.metadata import entry_points
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image
from safetensors.torch import save_file

import evaluators
import evo

HEAD = """[search]\nmetric = "val_acc"\ndirection = "maximize"\nbudget = 1\nepochs = 1
backend = "inline"\n"""
(main,) = entry_points(group="console_scripts", name="evoladder")


def evoladder(line):
    with redirect_stdout(io.StringIO()) as out:
        assert main.load()(line.split()) == 0, line
    return out.getvalue()


random, rows = np.random.default_rng(0), ["file,pitch"]
Path("sounds").mkdir()
for number in range(60):
    name = ("low", "high")[number % 2]
    folder = Path("photos", ("train", "val")[number >= 40], name)
    folder.mkdir(parents=True, exist_ok=True)
    pixels = random.integers(0, 30000, (16, 16)) + number % 2 * 30000
    Image.fromarray(pixels.astype(np.uint16)).save(folder / f"{number}.png")
    wave = np.sin(np.arange(40) * (1 + number % 2)) + random.normal(0, 0.3, 40)
    np.save(f"sounds/{number}.npy", wave.astype(np.float32))
    rows.append(f"{number}.npy,{name}")
Path("pitches.csv").write_text("\n".join(rows))
Path("photos/train/low/broken.png").write_text("not a picture")

Path("mobile.toml").write_text(
    f"""{HEAD}[space]\nname = "mobile"\nstages = 2\nmax_width = 16\nmax_params = 20000
kernels = [3]\nstrides = [1, 2]\ndownsampling = ["stride"]\n[evaluator]\ndata = "photos"
image_size = 16\nbit_depth = 16\nskip_unreadable = true\nvalidation_subset = 16\nflip = true
mirror_average = true\nmixing = 0.2\ndistortion = 0.1\nclass_weights = "balanced"\nproxies = []\n"""
)
evoladder("run mobile.toml")
number = evo.load("runs/mobile").best.candidate
evoladder(f"model runs/mobile --out mobile --candidate {number}")
answers = csv.DictReader(io.StringIO(evoladder("predict mobile photos/val --probabilities")))
assert [row["class"] in ("low", "high") for row in answers] == [True] * 20

Path("model.py").write_text(
    """from torch import nn
class Two(nn.Linear):
    def forward(self, x):
        logits = super().forward(x.flatten(1))
        return (logits, logits) if self.training else logits
def build(config):\n    return Two(32, 2)\n"""
)
Path("own.toml").write_text(
    f"""{HEAD}[space.genes]\nlr = {{ choices = [0.01, 0.1] }}\n[evaluator]\ndata = "pitches.csv"
inputs = "signals"\nlength = 32\nmodel = "model.py:build"\nauxiliary_weight = 0.2
graph_features = false\n"""
)
evoladder("run own.toml")
assert evaluators.graph_features(model=torch.nn.Linear(4, 2), inputs=torch.ones(2, 4))

Path("weights").mkdir()
save_file(timm.create_model("test_resnet").state_dict(), "weights/test_resnet.safetensors")
Path("pretrained.toml").write_text(
    f"""{HEAD}[space]\nname = "pretrained"\n[space.genes]
backbone = {{ choices = ["test_resnet"] }}
resolution = {{ choices = [32] }}\n[evaluator]\ndata = "photos"\nskip_unreadable = true
weights = "weights"\nhead_samples = 30\nproxy_samples = 20\n"""
)
evoladder("run pretrained.toml")

evoladder(
    "fit sounds --labels pitches.csv --target pitch --task classes --inputs signals --length 32 "
    "--metric macro_f1 --from-scratch --max-params 20k --max-latency 500ms --data-dir cache "
    "--out pitch --time 20s --fresh"
)
evoladder(
    "fit photos --skip-unreadable --backbones test_resnet --weights weights --out tone --time 20s"
)
assert Path("pitch/model.pt2").exists() and Path("tone/model.pt2").exists()

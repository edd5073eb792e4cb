"""Small data sets on disk."""

from PIL import Image
from training_support import stripes

from evaluators.trainer.data.settings import DataSettings
from evaluators.trainer.data.splits import load_splits

PIXELS, LABELS = stripes()
NAMES = ["blue", "café", "red"]


def load(data, *resumed, **settings):
    return load_splits(DataSettings(data=data, **settings), *resumed)


def write_folder(root, count=12, names=NAMES, start=0):
    """A name that is None leaves that class out."""
    for row in range(start, start + count):
        if name := names[LABELS[row]]:
            (root / name).mkdir(parents=True, exist_ok=True)
            Image.fromarray(PIXELS[row]).save(root / name / f"{row}.png")
    return root


def write_scans(root, levels=(1060, 1100), suffix="png", dtype="<u2"):
    """16-bit grey pictures, each class a level of brightness."""
    for level in levels:
        (root / str(level)).mkdir(parents=True)
        for row in range(5):
            pixels = (level + PIXELS[row, ..., 0].astype(int) // 16).astype(dtype)
            Image.fromarray(pixels).save(root / str(level) / f"{row}.{suffix}")
    return root

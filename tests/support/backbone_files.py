"""timm's smallest networks, with random weights in a folder, and data that they can tell apart."""

import numpy as np

CONVOLUTIONAL, TRANSFORMER = "test_resnet.r160_in1k", "test_vit.r160_in1k"


def write_backbones(folder):
    """One in each of the two layouts that a folder may have."""
    import timm
    import torch
    from safetensors.torch import save_file

    torch.manual_seed(0)
    (folder / TRANSFORMER).mkdir(parents=True)
    for name, file in (
        (CONVOLUTIONAL, f"{CONVOLUTIONAL}.safetensors"),
        (TRANSFORMER, f"{TRANSFORMER}/model.safetensors"),
    ):
        save_file(timm.create_model(name).state_dict(), folder / file)
    return str(folder)


def corners(count=120, seed=0):
    """Noisy images whose class is the corner that is brighter, which pooling all but hides."""
    rng = np.random.default_rng(seed)
    labels = np.arange(count) % 4
    pixels = rng.integers(0, 170, (count, 16, 16, 3), dtype=np.uint8)
    for image, label in zip(pixels, labels, strict=True):
        top, left = 8 * (label // 2), 8 * (label % 2)
        image[top + 2 : top + 6, left + 2 : left + 6] += 85
    return pixels, labels

"""Images held in arrays."""

from collections.abc import Iterator

import numpy as np

from evaluators.data.images import Examples, content_signature
from evaluators.errors import InputError


def stored_examples(where: str, pixels: np.ndarray, labels: np.ndarray) -> Examples:
    return Examples(
        where,
        labels,
        lambda rows: (pixels[row] for row in rows),
        lambda: content_signature(pixels),
        pixels,
    )


def fit_in_bytes(images: np.ndarray) -> bool:
    return images.dtype == np.uint8 or bool(
        images.dtype.kind in "iu" and images.min() >= 0 and images.max() <= 255
    )


def array_images(
    images: np.ndarray, where: str, rows: np.ndarray, as_floats: bool = False
) -> Iterator[np.ndarray]:
    """Those of a batch, channels last. By default they are uint8 if they all fit in a byte."""
    if images.ndim not in (3, 4) or images.size == 0 or images.dtype.kind not in "biuf":
        raise InputError(
            f"{where} must hold images of (height, width), with or without channels, "
            f"not {images.dtype} of shape {images.shape[1:]}"
        )
    if images.ndim == 3:
        images = images[..., None]
    elif images.shape[1] <= images.shape[3]:  # the channels are the shorter end
        images = np.moveaxis(images, 1, 3)
    are_bytes = not as_floats and fit_in_bytes(images)
    for row in rows:
        image = images[row].astype(np.uint8 if are_bytes else np.float32, copy=False)
        if not (are_bytes or np.isfinite(image).all()):
            raise InputError(f"{where} holds NaN or infinity")
        yield image

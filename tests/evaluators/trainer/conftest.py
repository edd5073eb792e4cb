import numpy as np
import pytest


@pytest.fixture
def npz(tmp_path):
    """Writes arrays to a file, and gives its path."""

    def write(**arrays):
        np.savez(tmp_path / "data.npz", **arrays)
        return tmp_path / "data.npz"

    return write

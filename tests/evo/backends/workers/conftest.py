import ctypes
import shutil
import subprocess
import sys
from pathlib import Path

import pynvml
import pytest

import evo


@pytest.fixture
def search(tmp_path, monkeypatch):
    """`evo.search` in a fresh folder: random, silent and with one worker, unless told otherwise."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)  # or this counts as a notebook

    def call(evaluator, space=None, **settings):
        usual = {"metric": "loss", "direction": "minimize", "strategy": "random", "budget": 2}
        usual |= {"workers": 1, "progress": False, "dir": "run"}
        return evo.search(space or {"x": {"low": 0.0, "high": 1.0}}, evaluator, **usual | settings)

    return call


@pytest.fixture(scope="session")
def nvml_stub(tmp_path_factory):
    if not shutil.which("gcc"):
        pytest.skip("there is no gcc to build the stub of NVML")
    library = tmp_path_factory.mktemp("nvml") / "stub.so"
    source = Path(__file__).with_name("nvml_stub.c")
    subprocess.run(["gcc", "-shared", "-fPIC", source, "-o", library], check=True)
    return ctypes.CDLL(str(library))


@pytest.fixture
def gpus(nvml_stub, monkeypatch):
    """Give this process GPUs, as the real pynvml finds them in the stub."""
    monkeypatch.setattr(pynvml, "nvmlLib", nvml_stub)
    monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer_cache", {})
    for name in ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"):
        monkeypatch.delenv(name, raising=False)
    return lambda letters: monkeypatch.setenv("STUB_GPUS", letters)

"""Which GPUs the workers get, and what follows when one is unfit. No real GPU takes part."""

import os
import platform
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

import evo
from evo.backends import devices

ECC = "CUDA error: uncorrectable ECC error encountered"
ILLEGAL = "CUDA error: an illegal memory access was encountered"

# It stands in for torch, and fails on the GPUs in $OLD_CARDS as a build without their kernels does.
WITH_A_PICKY_TORCH = """
import os, sys, types

def ones(size, device):
    if os.environ["CUDA_VISIBLE_DEVICES"] in os.environ["OLD_CARDS"]:
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")
    return types.SimpleNamespace(add=lambda other: types.SimpleNamespace(item=float))

version = types.SimpleNamespace(cuda="13.0")
sys.modules["torch"] = types.SimpleNamespace(ones=ones, version=version, __version__="2")

def train(job):
    return {"loss": 1, "gpu": int(os.environ["CUDA_VISIBLE_DEVICES"]), "cuda": job.device == "cuda"}
"""


@pytest.mark.parametrize(
    ("visible", "setting", "per_job", "expected"),
    [
        (None, None, 1, ["0", "1", "2", "3"]),
        (None, [0, 2], 1, ["0", "2"]),
        (None, "cpu", 1, []),
        (None, None, 2, ["0,1", "2,3"]),
        (None, [3, 1, 0], 2, ["3,1"]),
        ("2, 3", [1], 1, ["3"]),
        ("1,-1,2", None, 1, ["1"]),
        ("1,7,2", None, 1, ["1"]),
        ("", None, 1, []),
        ("NoDevFiles", None, 1, []),
        ("MIG-a,MIG-b", None, 1, ["MIG-a", "MIG-b"]),
    ],
)
def test_the_gpus_of_each_worker(gpus, monkeypatch, visible, setting, per_job, expected):
    gpus("gggg")
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert devices.chosen_gpus(setting, per_job) == expected


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"devices": [0, 2]}, "names GPU 2.* shows 2 NVIDIA GPUs"),
        ({"devices": "cuda:1,1"}, "named twice"),
        ({"devices": "mps"}, 'give "cpu", or the numbers'),
        ({"devices": []}, 'give "cpu", or the numbers'),
        ({"gpus_per_job": 3}, "gpus_per_job is 3"),
        ({"devices": [0], "backend": "ray"}, "Ray chooses"),
    ],
)
def test_devices_that_are_not_there_are_refused(gpus, search, settings, words):
    gpus("gg")
    with pytest.raises(evo.InputError, match=words):
        search(print, **settings)
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"gpus_per_job": 2}, {"cuda 0,1 PCI_BUS_ID", "cuda 2,3 PCI_BUS_ID"}),
        ({"devices": "cpu", "workers": 1}, {"cpu  None"}),
    ],
)
def test_a_job_sees_only_its_own_gpus(gpus, search, settings, expected):
    def train(job):
        seen = f"{job.device} {os.getenv('CUDA_VISIBLE_DEVICES')} {os.getenv('CUDA_DEVICE_ORDER')}"
        Path(f"saw {seen}").touch()
        while len(list(Path().glob("saw *"))) < len(expected):
            time.sleep(0.01)
        return 1

    gpus("gggg")
    search(train, **{"workers": None} | settings)
    assert {path.name.removeprefix("saw ") for path in Path().glob("saw *")} == expected


def test_devices_that_go_unused_get_a_word(gpus, monkeypatch, tmp_path):
    gpus("gmg")
    assert "GPU 1 is divided by MIG" in devices.note_on_unused_devices(["0", "1", "2"], 1)
    assert "1 of this machine's will stay idle" in devices.note_on_unused_devices(["0,1"], 2)
    assert devices.note_on_unused_devices(["MIG-a"], 1) is None
    monkeypatch.delenv("STUB_GPUS")
    monkeypatch.setattr(devices, "ROCM_DEVICE", tmp_path)
    assert "ROCm" in devices.note_on_unused_devices([], 1)
    monkeypatch.setattr(devices, "ROCM_DEVICE", tmp_path / "absent")
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(platform, "machine", lambda: "arm64")
    assert "MPS" in devices.note_on_unused_devices([], 1)


def test_the_real_torch_falls_back_to_the_cpu_where_it_cannot_use_what_nvml_lists(
    gpus, search, caplog
):
    if Path("/dev/nvidiactl").exists():
        pytest.skip("this machine has a real GPU")
    Path("fit.py").write_text(
        "import torch\ndef train(job): return torch.ones(3, device=job.device).sum()"
    )
    gpus("g")
    assert search("fit.py:train").best.value == 3
    assert "Jobs run on the CPU" in caplog.text


def test_a_card_that_torch_cannot_use_is_left_out(gpus, search, monkeypatch, caplog):
    Path("fit.py").write_text(WITH_A_PICKY_TORCH)
    gpus("gg")
    monkeypatch.setenv("OLD_CARDS", "0")
    run = search("fit.py:train", workers=None)
    assert set(run.jobs["gpu"]) == {1}
    assert "GPU 0 is not used" in caplog.text
    with pytest.raises(evo.SearchFailed, match="no kernel image") as raised:
        search("fit.py:train", devices=[0])
    assert raised.value.exit_status == 6


def torch_with(cards, broken=()):
    """Stands in for a torch that has counted these cards of the stub's, in this order."""

    def ones(size, device):
        if cards[int(device.removeprefix("cuda:"))] in broken:
            raise RuntimeError("CUDA error: no kernel image is available")
        return SimpleNamespace(add=lambda other: SimpleNamespace(item=float))

    cuda = SimpleNamespace(
        device_count=lambda: len(cards),
        get_device_properties=lambda number: SimpleNamespace(uuid=f"card{cards[number]}"),
    )
    return SimpleNamespace(ones=ones, cuda=cuda, version=SimpleNamespace(cuda=13), __version__="2")


@pytest.mark.parametrize(
    ("cards", "broken", "setting", "expected"),
    [
        ([0, 1], [], None, "cuda"),
        ([0, 1], [0], None, "cuda:1"),
        ([0, 1], [0, 1], None, "cpu"),
        ([0, 1], [0], [0, 1], "cuda:1"),
        ([1, 0], [], [0], "cuda:1"),
        ([1, 0], [0], [1], "cuda:0"),
    ],
)
def test_the_users_own_process_gets_a_gpu_that_works_by_the_numbers_of_nvidia_smi(
    gpus, monkeypatch, cards, broken, setting, expected
):
    gpus("gg")
    monkeypatch.setitem(sys.modules, "torch", torch_with(cards, broken))
    assert devices.device_of_this_process(setting) == expected
    assert "CUDA_DEVICE_ORDER" not in os.environ


@pytest.mark.parametrize("fails", [False, True])
def test_an_evaluator_that_brings_torch_is_loaded_again_for_a_gpu_that_works(
    gpus, monkeypatch, fails
):
    def load(device):
        sys.modules["torch"] = torch_with([0, 1], broken=[0])
        if fails and device == "cuda:0":
            raise evo.InputError("no kernel image")
        return device, os.environ["CUDA_DEVICE_ORDER"]

    gpus("gg")
    monkeypatch.setattr(os, "environ", dict(os.environ))
    monkeypatch.setitem(sys.modules, "torch", None)
    del sys.modules["torch"]
    assert devices.load_in_this_process(load, [0, 1]) == ("cuda:1", "PCI_BUS_ID")


@pytest.mark.parametrize("way_in", ["inline", "task", "study", "command"])
def test_every_way_in_refuses_a_named_gpu_that_torch_cannot_use(gpus, search, monkeypatch, way_in):
    async def train(job):
        return 1

    gpus("g")
    monkeypatch.setitem(sys.modules, "torch", torch_with([0], broken=[0]))
    monkeypatch.setattr(os, "environ", dict(os.environ))
    with pytest.raises(evo.SearchFailed, match=r"No GPU can be used.*no kernel image"):
        if way_in == "study":
            evo.Study(
                {"x": {"low": 0.0, "high": 1.0}}, direction="minimize", dir="run", devices=[0]
            )
        elif way_in == "command":
            devices.load_as_the_first_worker(str, [0], 1)
        else:
            search(train, backend=way_in, devices=[0])
    assert not Path("run/search.db").exists()


def failing_on(bad, message):
    def train(job):
        gpu = os.environ["CUDA_VISIBLE_DEVICES"]
        with open(f"tries-{gpu}", "a") as tries:
            tries.write("x")
        if gpu in bad:
            raise RuntimeError(message)
        while not Path(f"tries-{bad[0]}").exists():
            time.sleep(0.01)
        time.sleep(0.1)
        return job.config["x"]

    return train


@pytest.mark.parametrize("message", [ECC, ILLEGAL, "CUDA out of memory"])
def test_no_candidate_is_blamed_for_one_bad_gpu(gpus, search, caplog, message):
    gpus("gg")
    run = search(failing_on("1", message), workers=None, budget=6)
    assert (run.state, run.spent) == ("finished", 6)
    assert list(run.jobs["status"]).count("done") == 6
    assert "failed" not in set(run.jobs["status"])
    assert len(Path("tries-1").read_text()) <= 2
    assert "gpu 1" in caplog.text


def test_a_candidate_that_breaks_every_gpu_is_blamed_and_the_gpus_are_not(gpus, search, caplog):
    def train(job):
        if job.config["kind"].startswith("bad"):
            raise RuntimeError(ILLEGAL)
        return 1

    gpus("gg")
    run = search(train, {"kind": {"choices": ["bad1", "bad2", "good"]}}, workers=None, budget=9)
    assert list(run.jobs["status"]).count("failed") == 2
    assert run.best.config == {"kind": "good"}
    assert "gpu" not in caplog.text


def test_with_no_gpu_left_it_stops_and_resumes_on_another(gpus, search):
    gpus("gg")
    train = failing_on("1", ECC)
    with pytest.raises(evo.SearchFailed, match=r"(?s)No device is left.*ECC") as raised:
        search(train, devices=[1])
    assert raised.value.exit_status == 6
    run = search(train, devices=[0])
    assert (run.spent, set(run.jobs["status"])) == (2, {"interrupted", "done"})


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/", {"cpu.max": "150000 100000", "memory.max": "5000"}),
        (
            "0::/slurm/job/task",
            {"slurm/job/cpu.max": "200000 100000", "slurm/job/task/cpu.max": "max 100000"}
            | {"slurm/memory.max": "9000", "slurm/job/memory.high": "5000"},
        ),
        (
            "4:cpu,cpuacct:/docker/unseen\n3:memory:/docker/unseen\n1:name=systemd:/",
            {"cpu/cpu.cfs_quota_us": "200000", "cpu/cpu.cfs_period_us": "100000"}
            | {"memory/memory.limit_in_bytes": "5000"},
        ),
    ],
)
def test_cores_and_memory_are_those_of_the_cgroup(tmp_path, monkeypatch, membership, files):
    for name, text in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(devices, "CGROUPS", tmp_path)
    monkeypatch.setattr(devices, "MEMBERSHIPS", tmp_path / "membership")
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(64))
    assert (devices.usable_cores(), devices.usable_memory()) == (2, 5000)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {7})
    assert devices.usable_cores() == 1

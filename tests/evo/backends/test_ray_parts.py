"""The parts of the ray backend that need no Ray."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from pydantic import ValidationError

import evo
from benchmarks.loopback import LoopbackCluster, Unavailable
from evaluators.errors import InputError
from evo.backends.ray import transfer as sending
from evo.backends.ray.actor import Outbox
from evo.backends.ray.options import RayOptions, SlotResources
from evo.backends.ray.transfer import PARCEL_BYTES, parcels_of, unpack
from evo.core.messages import Ended, Reported, Saved
from evo.store.checkpoints import CheckpointFolders


def write(folder, *names, size=1):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with (folder / name).open("wb") as file:
            file.truncate(size)


def delivered(parcels, folder):
    folder.mkdir()
    for parcel in parcels:
        unpack(parcel, folder)
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if not path.is_dir()}


def test_choosing_the_backend_and_its_options_does_not_import_ray():
    code = """if True:
        import sys
        from evo.config.config import options_class
        options_class("ray")(gpus=0.5)
        sys.exit("ray" in sys.modules)"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_without_ray_the_refusal_gives_the_install_command(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(InputError, match=r"pip install '\.\[ray\]'"):
        evo.search(
            {"x": {"choices": [1, 2]}},
            "train.py:train",
            direction="maximize",
            budget=2,
            backend="ray",
            dir=tmp_path / "run",
        )
    assert not (tmp_path / "run").exists()


def test_the_test_cluster_refuses_a_machine_with_a_network(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray.cluster_utils", None)
    interface = type("Interface", (), {"isup": True})
    monkeypatch.setattr("psutil.net_if_stats", lambda: {"lo": interface, "eth0": interface})
    with pytest.raises(Unavailable):
        LoopbackCluster()


@pytest.mark.parametrize(
    "options",
    [
        {"address": "ray://head:10001"},
        {"address": "head"},
        {"address": "head:99999"},
        {"gpus": 1.5},
        {"cpus": 0},
    ],
)
def test_options_that_ray_would_not_take_are_refused(options):
    with pytest.raises(ValidationError):
        RayOptions(**options)


@pytest.mark.parametrize(
    ("cpus", "gpus", "slots"),
    [(1, 0, 8), (3, 0, 2), (0.1, 0, 80), (1, 1, 2), (1, 0.4, 4), (1, 0.1, 8), (1, 3, 0)],
)
def test_how_many_slots_fit_on_a_node(cpus, gpus, slots):
    assert SlotResources(cpus, gpus).slots_on({"CPU": 8.0, "GPU": 2.0}) == slots


def test_a_folder_arrives_whole_in_bounded_parcels(tmp_path):
    source, copy = tmp_path / "source", tmp_path / "copy"
    write(source, "exact", size=PARCEL_BYTES)
    write(source, "deep/er/empty file", size=0)
    weights = os.urandom(3 * PARCEL_BYTES + 5)
    (source / "weights").write_bytes(weights)
    (source / "weights").chmod(0o555)
    (source / "hollow").mkdir()
    (source / "latest").symlink_to("deep")

    parcels = list(parcels_of(source))
    assert max(sum(len(piece.data) for piece in parcel) for parcel in parcels) < 2 * PARCEL_BYTES
    assert delivered(parcels, copy) == {"exact", "deep/er/empty file", "weights"}
    assert (copy / "weights").read_bytes() == weights
    assert (copy / "weights").stat().st_mode & 0o777 == 0o555
    assert (copy / "exact").stat().st_size == PARCEL_BYTES
    assert (copy / "hollow").is_dir() and (copy / "latest").readlink() == Path("deep")


def test_the_nodes_get_the_code_but_no_runs_environments_or_big_data(tmp_path, caplog):
    source = tmp_path / "source"
    write(source, "train.py", "lib/data/kept.py", "lib/old.ckpt", "data/rows", "lib/__pycache__/x")
    write(source, ".git/HEAD", "env/pyvenv.cfg", "runs/a/search.db", "runs/a/logs/worker-0.log")
    write(source, "credentials.json", "tls/node.pem", "secrets/db", "hf_token.txt", ".env")
    write(source, "tokens.txt", "tokenizer.json", "secrets.py", "needed.key")
    (source / "project-1.json").write_text('{"key": "-----BEGIN PRIVATE KEY-----"}')
    write(tmp_path, "common.py")
    (source / "common.py").symlink_to("../common.py")

    parcels = sending.pack_project(source, ["*.ckpt", "/data/"], include=["needed.key", ".env"])
    assert delivered(parcels, tmp_path / "copy") == {
        *("train.py", "lib/data/kept.py", "common.py"),
        *("tokens.txt", "tokenizer.json", "secrets.py", "needed.key", ".env"),
    }
    assert not (tmp_path / "copy" / "common.py").is_symlink()
    assert "credentials.json, hf_token.txt, project-1.json, secrets, tls/node.pem." in caplog.text


def test_a_folder_past_a_limit_is_refused_with_its_largest_part(tmp_path, monkeypatch):
    write(tmp_path, "shards/a", "shards/b", "shards/c", size=sending.MOST_BYTES // 2)
    write(tmp_path, *(f"photos/{number}" for number in range(9)))
    with pytest.raises(InputError, match=r"100 MB .* 'shards'.*options\.ray\.exclude"):
        sending.pack_project(tmp_path, [])
    monkeypatch.setattr(sending, "MOST_FILES", 8)
    with pytest.raises(InputError, match=r"8 files .* 'photos'"):
        sending.pack_project(tmp_path, ["shards"])


async def test_a_node_holds_only_the_checkpoint_on_its_way_and_the_newest(tmp_path):
    folders = CheckpointFolders(tmp_path)
    outbox = Outbox(folders)

    def train(epoch):
        saved = Saved(folders.publish(folders.new_draft(1, 1), 1, 1, epoch, 0))
        outbox.put(Reported(epoch, {}))
        outbox.put(saved)
        return saved

    first = train(1)
    assert await outbox.take() == [Reported(1, {}), first]
    *_, last = map(train, (2, 3, 4))
    outbox.put(Ended())
    held = {path.name for path in tmp_path.glob("job*")}
    assert held == {first.checkpoint.name, last.checkpoint.name}
    assert await outbox.take() == [*(Reported(epoch, {}) for epoch in (2, 3, 4)), last]
    assert await outbox.take() == [Ended()]
    assert not list(tmp_path.iterdir())

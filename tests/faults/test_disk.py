"""Damaged checkpoints, the cap on them, and a disk that fills."""

import subprocess
from types import SimpleNamespace

import psutil
import pytest
from harness import EVOLADDER, wait_until

from evo.store.writer import journal_mode

SAVES = """
    def train(job):
        if job.checkpoint:
            assert (job.checkpoint / "weights").read_bytes() == bytes([job.epochs.start - 1]) * SIZE
        for epoch in job.epochs:
            job.report(epoch, loss=job.config["x"])
            with job.save() as folder:
                (folder / "weights").write_bytes(bytes([epoch]) * SIZE)
            if Path(f"pause-at-{epoch}").exists():
                time.sleep(600)
    SIZE = 100_000
"""


def kill_after_epoch(project, epoch):
    pause = project.folder / f"pause-at-{epoch}"
    pause.touch()
    search = project.start()
    saved = wait_until(lambda: project.query("SELECT name FROM checkpoints WHERE epoch = ?", epoch))
    search.kill()
    search.wait()
    pause.unlink()
    return project.directory.checkpoints / saved[0][0] / "weights"


@pytest.mark.parametrize(("kills", "falls_back_to"), [([1], 0), ([2, 4], 3)])
def test_a_truncated_checkpoint_is_named_kept_and_not_used(project, kills, falls_back_to):
    project.write(SAVES, epochs=6, budget=1)
    *_, newest = [kill_after_epoch(project, epoch) for epoch in kills]
    newest.write_bytes(b"cut short")
    assert f"{newest.parent.name} is damaged" in project.run().stderr
    assert [r["from_epoch"] for r in project.trainings("done")] == [falls_back_to]
    assert project.status().spent == pytest.approx(1)
    assert newest.read_bytes() == b"cut short"


def test_the_cap_holds_on_disk_and_the_best_checkpoint_stays(project):
    project.write(SAVES, epochs=9, budget=8, strategy="ladder", checkpoint_limit="500kB").run()
    assert len(list(project.directory.checkpoints.rglob("weights"))) <= 5
    assert (project.status().best.checkpoint / "weights").read_bytes()[0] == 9
    assert not project.trainings("failed")


@pytest.mark.parametrize("code", [SAVES, "def train(job): return 1"], ids=["saves", "database"])
def test_a_full_disk_stops_the_search_clearly_and_it_resumes_once_there_is_room(project, code):
    private_mounts = ["unshare", "--map-root-user", "--mount"]
    if subprocess.run(["env", *private_mounts, "true"], capture_output=True).returncode:
        pytest.skip("a small file system cannot be mounted here")
    project.write(code, budget=40)
    script = f"""
        mkdir disk && mount -t tmpfs -o size=700k tmpfs disk || exit
        {EVOLADDER} run search.toml --dir disk/run 2> full.txt; echo $? >> full.txt
        cat /dev/zero > disk/filler 2> /dev/null
        {EVOLADDER} export disk/run > before.csv
        mount -o remount,size=50m disk
        {EVOLADDER} run search.toml --dir disk/run && cp -r disk/run run
    """
    subprocess.run([*private_mounts, "sh", "-c", script], cwd=project.folder, check=True)
    message = (project.folder / "full.txt").read_text()
    assert "disk is full" in message
    assert "Traceback" not in message
    assert message.endswith("\n3\n")
    before = [
        row for row in (project.folder / "before.csv").read_text().split("\n") if "done" in row
    ]
    assert before
    assert set(before) < set(project.command("export", "run").stdout.split("\n"))
    assert len(project.trainings("done")) == 40
    assert not project.trainings("failed")


def test_a_network_file_system_gets_the_rollback_journal(monkeypatch, tmp_path):
    mounts = [
        SimpleNamespace(mountpoint="/", fstype="ext4"),
        SimpleNamespace(mountpoint=str(tmp_path / "home"), fstype="nfs4"),
    ]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: mounts)
    assert journal_mode("auto", tmp_path / "home" / "run") == "DELETE"
    assert journal_mode("auto", tmp_path / "homely" / "run") == "WAL"


def test_a_search_under_the_rollback_journal_survives_a_kill(project):
    project.write(SAVES, epochs=6, budget=1, journal="rollback")
    kill_after_epoch(project, 3)
    assert project.query("PRAGMA journal_mode") == [("delete",)]
    project.run()
    assert [r["from_epoch"] for r in project.trainings("done")] == [3]

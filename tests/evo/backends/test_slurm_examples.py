"""The batch scripts' own logic, around a real search. SLURM and Ray are stand-ins that only log."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from harness import ROOT

EXAMPLES = ROOT / "examples" / "slurm"
STAND_INS = {
    "srun": "[[ $* == *--cpus-per-task=8* ]] || exit 9\n"
    'while [[ $1 == --* ]]; do shift; done; exec "$@"',
    "scontrol": 'echo "scontrol $*" >> calls',
    "ray": 'echo "ray $*" >> calls',
}
JOB = {
    "SLURM_JOB_ID": "42",
    "SLURMD_NODENAME": "localhost",
    "SLURM_JOB_NUM_NODES": "3",
    "SLURM_CPUS_PER_TASK": "8",
}
TRAIN = """
def train(job):
    for epoch in job.epochs:
        time.sleep(0 if Path("hurry").exists() else 0.1)
        job.report(epoch, loss=1.0)
        with job.save():
            Path("training").touch()
"""


def submit(script, folder):
    path = [str(folder / "bin"), str(Path(sys.executable).parent), os.environ["PATH"]]
    environment = os.environ | JOB | {"PATH": os.pathsep.join(path)}
    return subprocess.Popen(["bash", EXAMPLES / script, "search.toml"], cwd=folder, env=environment)


@pytest.mark.parametrize("script", ["one_node.sbatch", "ray_cluster.sbatch"])
@pytest.mark.slow
def test_a_job_is_requeued_on_the_signal_and_not_once_it_is_done(project, script):
    folder = project.write(TRAIN, epochs=300, budget=1).folder
    (folder / "bin").mkdir()
    for name, body in STAND_INS.items():
        (folder / "bin" / name).write_text(f"#!/bin/bash\n{body}\n")
        (folder / "bin" / name).chmod(0o755)

    with submit(script, folder) as job:
        project.wait_for_file("training")
        shell = psutil.Process(job.pid)
        is_for_the_shell = "--signal=B:" in (EXAMPLES / script).read_text()
        (shell if is_for_the_shell else shell.children()[0]).send_signal(signal.SIGUSR1)
    assert job.returncode == 128 + signal.SIGUSR1

    (folder / "hurry").touch()
    assert submit(script, folder).wait() == 0
    assert (folder / "calls").read_text().count("scontrol requeue 42") == 1

"""An evaluator that does what its config, or a file named by it, says."""

import asyncio
import ctypes
import os
import signal
import subprocess
from collections import Counter
from pathlib import Path

from sibling import OFFSET

jobs_by_process = Counter()


async def train(job):
    jobs_by_process[os.getpid()] += 1
    jobs_here = jobs_by_process[os.getpid()]
    config = job.config
    trail = (job.checkpoint / "trail").read_text().split() if job.checkpoint else []
    if "fail" in config:
        raise RuntimeError(config["fail"])
    if "attach" in config:
        job.attach(config["attach"])
        job.note(jobs=jobs_here)
    for epoch in job.epochs:
        await asyncio.sleep(0.001)
        await _gate(config, epoch)
        trail.append(f"{epoch}@{os.environ.get('NODE', 'here')}")
        job.report(epoch, value=OFFSET + epoch, seed=job.seed, jobs=jobs_here, pid=os.getpid())
        with job.save() as folder:
            (folder / "trail").write_text(" ".join(trail))
            (folder / "device").write_text(f"{job.device} {os.getenv('CUDA_VISIBLE_DEVICES')}")
            (folder / "note").write_text(Path("notes/note.txt").read_text())
            (folder / "weights").write_bytes(bytes([epoch]) * config.get("bytes", 1))


async def _gate(config, epoch):
    """The file holds the last epoch that may be trained."""
    while "gate" in config and int(Path(config["gate"]).read_text()) < epoch:
        await asyncio.sleep(0.02)


def scores(job):
    return {"size": 2 * job.config["size"]}


def attributes(config):
    return {"size": config.get("size", 0)}


def misbehave(job):
    child = subprocess.Popen(["sleep", "600"], start_new_session=True)
    print("famous last words", flush=True)
    job.report(job.epochs[0], value=0, pid=os.getpid(), child=child.pid)
    match job.config["how"]:
        case "die":
            os.kill(os.getpid(), signal.SIGKILL)
        case "hang":
            ctypes.PyDLL(None).pause()  # in C, with the interpreter's lock

"""Made-up curves. The checkpoint counts epochs, so a wrong resume fails the job."""

import math
import time


def proxies(job):
    return {"width": job.config["width"]}


def train(job):
    width, lr = job.config["width"], job.config["lr"]
    done = int((job.checkpoint / "epochs").read_text()) if job.checkpoint else 0
    for epoch in job.epochs:
        assert epoch == done + 1
        done = epoch
        time.sleep(0.02)
        job.report(epoch, loss=abs(math.log10(lr) + 2.5) + 8 / width + 1 / epoch, memory=width)
        with job.save() as folder:
            (folder / "epochs").write_text(str(epoch))

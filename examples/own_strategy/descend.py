"""Gradient descent on a narrow valley, where too high a rate diverges."""


def train(job):
    x, y = map(float, (job.checkpoint / "point").read_text().split()) if job.checkpoint else (1, 1)
    for epoch in job.epochs:
        x, y = x - job.config["rate"] * 2 * x, y - job.config["rate"] * 20 * y
        job.report(epoch, val_loss=x**2 + 10 * y**2)
        with job.save() as folder:
            (folder / "point").write_text(f"{x} {y}")

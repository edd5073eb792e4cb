"""A made-up trade-off, whose front is y = 0.3. It tests logic only."""

GENES = {"x": {"low": 0.0, "high": 1.0}, "y": {"low": 0.0, "high": 1.0}}
BOTH = {"gain": "maximize", "size": "minimize"}


def gain_of(config):
    return config["x"] ** 0.5 - (config["y"] - 0.3) ** 2


def size_of(config):
    return {"size": config["x"]}


def reports_both(job):
    for epoch in job.epochs:
        job.report(epoch, gain=gain_of(job.config) - 1 / epoch, **size_of(job.config))
    with job.save() as folder:
        (folder / "weights").write_bytes(bytes(1000))

import anyio

import evo


async def train(job):
    """Saves nothing, converges early near the top, and fails on a part of the space."""
    await anyio.sleep(0.005)
    if job.config["kind"] == "broken":
        raise RuntimeError("out of memory")
    distance = abs(job.config["x"] - 0.3)
    for epoch in job.epochs:
        job.report(epoch, loss=distance + 1 / min(epoch, 5), latency=job.config["x"])
        if epoch == 5 and distance < 0.02:
            job.finish()
            return


async def scores(job):
    return {"distance": abs(job.config["x"] - 0.3), "junk": float("nan")}


def test_fits_run_beside_real_workers_and_a_reported_constraint_is_met(tmp_path):
    run = evo.search(
        {"x": {"low": 0.0, "high": 1.0}, "kind": {"choices": ["a", "b", "c", "broken"]}},
        train,
        proxies=scores,
        metric="loss",
        direction="minimize",
        constraints={"latency": {"min": 0.29}},
        epochs=9,
        budget=30,
        workers=3,
        dir=tmp_path,
        progress=False,
    )
    assert run.state == "finished"
    assert 0.29 <= run.best.config["x"] < 0.5

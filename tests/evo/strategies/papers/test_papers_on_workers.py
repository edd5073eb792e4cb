import pytest

import evo


async def train(job):
    """Saves nothing, reports only its last epoch, and fails on a part of the space."""
    if job.config["kind"] == "broken":
        raise RuntimeError("out of memory")
    epoch = job.epochs[-1]
    job.report(epoch, loss=abs(job.config["x"] - 0.3) + 1 / epoch)


async def scores(job):
    return {"distance": abs(job.config["x"] - 0.3)}


@pytest.mark.parametrize("strategy", ["mpenas", "hotnas"])
def test_fits_run_beside_real_workers_until_the_budget_is_spent(strategy, tmp_path):
    space = {"x": {"low": 0.0, "high": 1.0}, "kind": {"choices": ["a", "b", "c", "broken"]}}
    run = evo.search(
        space,
        train,
        proxies=scores,
        metric="loss",
        direction="minimize",
        epochs=9,
        budget=9,
        workers=3,
        strategy=strategy,
        dir=tmp_path,
        progress=False,
    )
    assert run.state == "finished"
    assert run.spent >= 9 - 1e-6
    assert run.best.value == pytest.approx(abs(run.best.config["x"] - 0.3) + 1 / 9)

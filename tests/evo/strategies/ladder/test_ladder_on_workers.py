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


def test_a_float_is_refined_though_jobs_are_quicker_than_fits(tmp_path):
    async def bowl(job):
        return (job.config["x"] - 0.3) ** 2 + (job.config["y"] - job.config["x"]) ** 2

    genes = {name: {"low": 0.0, "high": 1.0} for name in "xy"}
    settings = {"direction": "minimize", "budget": 35, "workers": 1, "seed": 0}
    assert evo.search(genes, bowl, **settings, dir=tmp_path, progress=False).best.value < 1e-5


def test_scarce_proxy_scores_are_kept_for_candidates_that_get_trained(tmp_path):
    scored, trained = set(), []

    async def score(job):
        await anyio.sleep(0.004)
        scored.add(job.key)
        return {"oracle": -abs(job.config["x"] - job.config["y"])}

    async def train_once(job):
        await anyio.sleep(0.05)
        trained.append(job.key in scored)
        return -abs(job.config["x"] - job.config["y"])

    genes = {name: {"low": 0.0, "high": 1.0} for name in "xy"}
    settings = {"direction": "maximize", "budget": 30, "workers": 1, "seed": 0}
    evo.search(genes, train_once, proxies=score, **settings, dir=tmp_path, progress=False)
    assert sum(trained) >= 8


def test_a_time_limit_alone_leaves_a_fully_trained_best(tmp_path):
    async def slow(job):
        for epoch in job.epochs:
            await anyio.sleep(0.05)
            job.report(epoch, loss=job.config["x"] + 1 / epoch)

    settings = {"metric": "loss", "direction": "minimize", "epochs": 27, "workers": 1}
    genes = {"x": {"low": 0.0, "high": 1.0}}
    run = evo.search(genes, slow, **settings, time=4, grace=0.1, dir=tmp_path, progress=False)
    assert run.best is not None

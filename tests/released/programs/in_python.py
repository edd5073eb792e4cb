"""A program written for the release of format 1. It is never edited to suit a later one."""

import asyncio

import evaluators
import evo

GENES = {
    "block": {"choices": ["conv", "attention"]},
    "heads": {"choices": [2, 4], "when": {"block": ["attention"]}},
    "lr": {"low": 1e-4, "high": 1e-1, "log": True},
}
START = {"block": "conv", "lr": 0.01}


def train(job: evaluators.Job):
    assert job.key and job.device in ("cpu", "cuda") and job.seed >= 0
    done = int((job.checkpoint / "done").read_text()) if job.checkpoint else 0
    for epoch in job.epochs:
        done += 1
        job.report(epoch, loss=abs(job.config["lr"] - 0.01) + 1 / done, memory=1)
        with job.save() as folder:
            (folder / "done").write_text(str(done))
        if epoch == job.full_epochs - 1:
            job.finish()
            return


async def wait(job):
    return len(job.key)


evaluators.check_evaluator(evaluator=train, config=START, metric="loss", epochs=5, device="cpu")
settings = {
    "metric": "loss", "direction": "minimize", "epochs": 5, "rungs": [1, 3, 5], "budget": 4,
    "time": "10m", "strategy": "ladder", "seed": 3, "start": [START], "workers": 2,
    "backend": "process", "timeout": "2m", "grace": 5, "retries": 1, "max_failures": 3,
    "recycle_jobs": 50, "recycle_memory": "8GB", "checkpoint_limit": "1GB", "journal": "rollback",
}  # fmt: skip
run = evo.search(
    space=GENES,
    evaluator=train,
    proxies=lambda job: {"lr": job.config["lr"]},
    attributes=lambda config: {"size": config.get("heads", 1)},
    constraints={"size": {"max": 2}, "memory": {"min": 0}},
    dir="run",
    progress=False,
    **settings,
)
assert isinstance(run, evo.Run) and run.dir.name == "run"
assert (run.state, run.budget) == ("finished", 4) and run.spent >= 4 - 1e-6
assert (run.best.config, run.best.value) == (START, 0.25) and run.best.checkpoint.is_dir()
assert run.best.key in {*run.candidates.key} & {*run.jobs.key} & {*run.curves.key}
assert evo.load(dir="run").best == run.best

(again,) = evo.confirm(dir="run", evaluator=train, top=1, seeds=2)
assert (again.key, again.config, again.searched) == (run.best.key, START, 0.25)
assert (list(again.values), again.mean, again.std) == ([0.25, 0.25], 0.25, 0)

quick = {"direction": "maximize", "budget": 3, "backend": "task", "progress": False}
options = {
    "hotnas": {"form": "separable", "epsilon": 0.4, "lam": 0.4, "eta": 0.4},
    "mpenas": {"population": 4},
    "rea": {"population": 4, "tournament": 2},
    "ray": {"address": "auto", "cpus": 1, "gpus": 0, "exclude": ["data"], "shared_folder": True},
}
for space, strategy in {
    "nb201": "hotnas", "nb101": "mpenas", "transnas-micro": "rea", "transnas-macro": "random"
}.items():  # fmt: skip
    how = quick | {"strategy": strategy, "options": options, "dir": space}
    assert asyncio.run(evo.search_async(space=space, evaluator=wait, **how)).best.config["arch"]

cell = "+".join(f"|sep_conv_3x3~0|skip_connect~{node}|" for node in range(1, 5))
for held in ("normal", "reduction"):
    space = {"name": "darts", "depth": 6, held: cell}
    assert evo.search(space, wait, dir=held, strategy="random", **quick).state == "finished"

for error, how in ((evo.InputError, {"budget": -1}), (evo.SearchFailed, {"metric": "absent"})):

    async def misname(job):
        return {"other": 1}

    try:
        evo.search({"genes": GENES}, misname, dir="bad", **quick | how)
    except error:
        continue
    raise AssertionError(error)

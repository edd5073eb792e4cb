import json
import random
import time
from functools import partial

import anyio
import pytest

from benchmarks import check as benchmark
from evaluators.check import check, check_evaluator
from evaluators.errors import ContractError
from evaluators.settings import Context, Evaluator


def run_check(evaluator, epochs=9):
    return check_evaluator(evaluator, {"lr": 0.1}, metric="val_loss", epochs=epochs)


def descend(job, *, load=True, load_speed=True, length=None, save=True, **extra):
    """Momentum descent on a parabola, with a decaying rate."""
    position, speed = 1.0, 0.0
    if job.checkpoint and load:
        position, saved_speed = map(float, (job.checkpoint / "state").read_text().split())
        speed = saved_speed if load_speed else 0.0
    for epoch in job.epochs:
        speed = speed / 2 - job.config["lr"] * position * (1 - epoch / (length or job.full_epochs))
        position += speed
        job.report(epoch, val_loss=position**2, **extra)
        if save:
            with job.save() as folder:
                (folder / "state").write_text(f"{position} {speed}")


async def descend_async(job):
    await anyio.sleep(0)
    descend(job)


async def descend_in_a_task_group(job):
    async with anyio.create_task_group():
        await descend_async(job)


def converge_at_once(job):
    job.report(1, val_loss=0.0)
    job.finish()


def with_a_clock(job):
    descend(job, clock=time.perf_counter_ns() % 9973)


@pytest.mark.parametrize(
    "evaluator", [descend, descend_async, descend_in_a_task_group, converge_at_once, with_a_clock]
)
def test_a_sound_evaluator_passes_without_remark(evaluator):
    assert run_check(evaluator) == []


def test_a_black_box_passes():
    assert run_check(lambda job: job.config["lr"], epochs=1) == []


@pytest.mark.anyio
async def test_it_can_be_called_from_an_async_test():
    assert run_check(descend_async) == []


def swallow_the_stop(job):
    try:
        descend(job)
    except BaseException:
        job.report(job.epochs[-1], val_loss=1.0)


def write_to_the_checkpoint(job):
    descend(job)
    if job.checkpoint:
        (job.checkpoint / "log").touch()


def count_from_one(job):
    for epoch in range(1, job.epochs[-1] + 1):
        job.report(epoch, val_loss=1.0)
        with job.save():
            pass


async def fail_async(job):
    raise KeyError("no such layer")


BROKEN = {
    "Resumed after epoch 1, val_loss ends at": lambda job: descend(job, load=False),
    "optimiser": lambda job: descend(job, load_speed=False),
    r"size schedules by job\.full_epochs": lambda job: descend(job, length=job.epochs[-1]),
    "did not stop when asked": swallow_the_stop,
    "read-only": write_to_the_checkpoint,
    r"Resuming failed: .*loop over job\.epochs": count_from_one,
    "Did you mean 'val_los'": lambda job: job.report(1, val_los=1.0),
    "val_loss is nan": lambda job: float("nan"),
    "returned None and reported nothing": lambda job: None,
    r"(?s)epoch 1 failed: it raised\n  File [^\n]*test_eval.*KeyError: 'no such": fail_async,
    r"(?s)job\.config\[.rate.\].*KeyError": lambda job: job.config["rate"],
}


@pytest.mark.parametrize("message", BROKEN)
def test_a_broken_evaluator_is_told_what_breaks(message):
    with pytest.raises(ContractError, match=message):
        run_check(BROKEN[message])


NOISE = random.Random(0)


def unseeded(job):
    job.config["lr"] *= NOISE.random()
    descend(job)


def save_at_the_end(job):
    job.report(job.epochs[-1], val_loss=1.0)
    with job.save():
        pass


async def block_the_loop(job):
    if len(job.epochs) == 3:
        time.sleep(1.1)
    job.report(job.epochs[-1], val_loss=1.0)


@pytest.mark.parametrize(
    ("evaluator", "remark"),
    [
        (lambda job: descend(job, save=False), "promotions will train from epoch 1"),
        (unseeded, "Seed all randomness"),
        (save_at_the_end, "a stop loses the whole job"),
        (block_the_loop, "held the event loop"),
    ],
)
def test_what_is_wasteful_gets_a_remark(evaluator, remark):
    assert remark in " ".join(run_check(evaluator))


def test_proxies_are_checked_too():
    evaluator = Evaluator(descend, scores=lambda job: {"size": "large"})
    with pytest.raises(ContractError, match="proxies function failed: size must be one number"):
        check(evaluator, "key", {"lr": 0.1}, Context(None, {"lr"}, "val_loss", 9, set()))


def fails(evaluator):
    return benchmark.outcome(evaluator)[0]


@pytest.mark.parametrize("order", ["unseeded", "each job"])
@pytest.mark.parametrize("metric", ["loss", "error"])
def test_noise_is_not_taken_for_lost_state(order, metric):
    assert not any(fails(benchmark.descent(number, order, metric)) for number in range(15))


@pytest.mark.parametrize("order", ["none", "each epoch", "unseeded"])
def test_lost_momentum_shows_through_the_noise(order):
    assert all(fails(benchmark.descent(n, order, keeps_momentum=False)) for n in range(3))


def test_a_small_loss_of_state_is_caught_where_the_seed_changes_nothing():
    with pytest.raises(ContractError, match="wherever it is resumed"):
        check_evaluator(
            partial(descend, load_speed=False), {"lr": 0.001}, metric="val_loss", epochs=9
        )


def test_a_coarse_clock_beside_the_metric_is_no_difference():
    assert run_check(lambda job: descend(job, minutes=len(job.epochs))) == []


def bagged_trees(job, load=True):
    """Each job draws the same bags, and a bag helps less when it recurs."""
    bags = (
        json.loads((job.checkpoint / "m").read_text())["gbtree"] if job.checkpoint and load else []
    )
    for bag, epoch in enumerate(job.epochs):
        bags.append(bag)
        job.report(epoch, val_loss=1 / (len(bags) + len(set(bags))))
    with job.save() as folder:
        (folder / "m").write_text(json.dumps({"gbtree": bags}))


def test_trees_with_a_seed_of_their_own_need_only_be_loaded():
    assert "may be chance" in run_check(bagged_trees)[0]
    with pytest.raises(ContractError, match="starts again from nothing"):
        run_check(partial(bagged_trees, load=False))


def test_torchs_optimiser_is_looked_into():
    assert not fails(benchmark.network(0, keeps_optimiser=True))
    with pytest.raises(ContractError, match="optimiser starts without its state"):
        check_evaluator(benchmark.network(1, keeps_optimiser=False), {}, epochs=9)


def test_a_schedule_of_torchs_that_starts_again_is_named():
    import torch

    def train(job):
        optimiser = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=1)
        schedule = torch.optim.lr_scheduler.ExponentialLR(optimiser, 0.5)
        for epoch in job.epochs:
            optimiser.step()
            schedule.step()
            job.report(epoch, val_loss=random.random())
        with job.save():
            pass

    with pytest.raises(ContractError, match=r"rates are \[1.0\]; unbroken, \[0.5\]"):
        run_check(train)

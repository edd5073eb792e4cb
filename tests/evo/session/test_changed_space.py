"""A resume in a space that was narrowed, shifted, or given a gene."""

import random

import pytest

import evo
from evo.spaces import SpaceSettings, build_space, conflicts
from evo.spaces.changes import SpaceChange

X = {"low": 0.0, "high": 1.0}
SPACE = {
    "x": X,
    "kind": {"choices": ["a", "b", "c"]},
    "beta": {"low": 1, "high": 9, "when": {"kind": ["a"]}},
}


async def train(job):
    config = job.config
    loss = (config["x"] - 0.2) ** 2 + (config["kind"] != "a") / 10 + config.get("dropout", 0)
    for epoch in job.epochs:
        job.report(epoch, loss=loss + 1 / epoch, seed=job.seed)
        with job.save() as folder:
            (folder / "model").touch()


def search(folder, space=SPACE, **settings):
    defaults = {"metric": "loss", "direction": "minimize", "epochs": 3, "workers": 1}
    return evo.search(space, train, dir=folder, progress=False, **defaults | settings)


@pytest.mark.parametrize("strategy", ["ladder", "mpenas", "hotnas", "nsga2"])
def test_those_left_outside_keep_their_results_but_never_lead_or_climb(tmp_path, strategy):
    before = search(tmp_path, budget=8, strategy=strategy)
    earlier = before.jobs
    shifted = {"x": {"low": 0.5, "high": 1.5}, "kind": {"choices": ["b", "c"]}}
    run = search(tmp_path, shifted, budget=14, strategy=strategy)
    assert run.state == "finished" and run.jobs[: len(earlier)].equals(earlier)
    for config in (*run.jobs.config[len(earlier) :], *(it.config for it in run.top(99))):
        assert config["x"] >= 0.5 and config["kind"] != "a"
    candidates = run.candidates
    assert (candidates.state == "outside").equals((candidates.x < 0.5) | (candidates.kind == "a"))
    assert run.best.value > before.best.value
    assert search(tmp_path, budget=14, strategy=strategy).best.key == before.best.key


@pytest.mark.parametrize(
    "ends", [[0.0, 0.1, 0.2, 0.8, 0.9, 1.0], [-0.6, -0.5, -0.4, 0.2, 0.3, 0.4]]
)
def test_the_results_outside_guide_the_search_within(tmp_path, ends):
    """All the earlier results lie outside, and are better on one side."""
    kind, middle = {"kind": {"choices": ["a"]}}, (ends[2] + ends[3]) / 2
    search(tmp_path, {"x": {"choices": ends}} | kind, budget=6, epochs=1)
    between = {"x": {"low": middle - 0.25, "high": middle + 0.25}} | kind
    first = search(tmp_path, between, budget=12, epochs=1).jobs.config[6]
    assert abs(first["x"] - 0.2) < 0.2


class Resumer(evo.Strategy):
    def decide(self, turn):
        for candidate in self.history.candidates:
            if candidate.trainable and "dropout" in candidate.config:
                return evo.Train(candidate, 3)
        return evo.Train(turn.enrol(self.breeder.random(1, turn.rng)[0]), 1)


def test_a_new_gene_leaves_each_candidate_its_result_checkpoint_and_seed(tmp_path):
    before = search(tmp_path, budget=3, strategy=Resumer)
    old_key, old_value, count = before.best.key, before.best.value, len(before.jobs)
    dropout = {"low": 0.0, "high": 0.5}
    with pytest.raises(evo.InputError, match="Give the value that they had as its `was`"):
        search(tmp_path, SPACE | {"dropout": dropout}, budget=3, strategy=Resumer)
    grown = SPACE | {"dropout": dropout | {"was": 0}}
    same = search(tmp_path, grown, budget=3, strategy=Resumer).best
    assert (same.value, same.checkpoint) == (old_value, before.best.checkpoint)
    assert same.key == old_key.replace('"kind"', '"dropout":0.0,"kind"')
    run = search(tmp_path, grown, budget=9, strategy=Resumer)
    promoted = run.jobs.iloc[count]
    assert (promoted.from_epoch, promoted.config["dropout"]) == (1, 0.0)
    assert (run.curves.groupby("key").seed.nunique() == 1).all()
    assert run.candidates.dropout.max() > 0
    with pytest.raises(evo.InputError, match="have 0 as the `was`"):
        search(tmp_path, SPACE | {"dropout": dropout | {"was": 0.1}}, budget=9, strategy=Resumer)


def test_an_interrupted_job_or_a_request_outside_the_space_is_not_taken_up(tmp_path):
    def stop(event):
        if isinstance(event, evo.JobStarted):
            raise evo.StopSearch

    start = [{"x": 0.1, "kind": "b"}]
    search(tmp_path, budget=2, start=start, callbacks=[stop]).add({"x": 0.2})
    run = search(tmp_path, SPACE | {"x": {"low": 0.5, "high": 1.0}}, budget=2)
    assert run.jobs.query("job == 1").status.tolist() == ["interrupted", "rejected"]
    assert all(config["x"] >= 0.5 for config in run.jobs.query("job > 1").config)
    assert "0.2 is not a number from 0.5" in run.orders.refusal.item()


def test_patience_counts_from_the_change(tmp_path):
    spent = search(tmp_path, patience=3, strategy="random").spent
    assert search(tmp_path, patience=3, strategy="random").spent == spent
    wider = SPACE | {"x": {"low": 0.0, "high": 2.0}}
    assert search(tmp_path, wider, patience=3, strategy="random").spent >= spent + 3


@pytest.mark.parametrize(
    ("changes", "conflict"),
    [
        ({"x": {"low": 0.0, "high": 1.0, "step": 0.25}}, None),
        ({"x": {"choices": [0.5]}}, None),
        ({"kind": {"choices": ["b"]}, "beta": None}, None),
        ({"beta": None}, "give it a single choice"),
        ({"x": {"low": 0, "high": 5}}, "between integers and floats"),
        ({"x": {"choices": [0, 1]}}, "from low and high to choices"),
        ({"beta": {"low": 1, "high": 9, "when": {"kind": ["a", "b"]}}}, "`when`"),
        ({"norm": {"choices": [None, "layer"], "was": None, "when": {"kind": "b"}}}, None),
        ({"widths": {"low": 8, "high": 64, "repeat": "beta", "was": 4}}, None),
    ],
)
def test_what_may_change_leaves_each_candidate_inside_or_encodable(changes, conflict):
    genes = {name: gene for name, gene in (SPACE | changes).items() if gene}
    old, new = SpaceSettings(genes=SPACE), SpaceSettings(genes=genes)
    found = conflicts(old, new)
    assert conflict in found[0] if conflict else found == []
    before, after, rng = build_space(old), build_space(new), random.Random(0)
    for _ in range(0 if conflict else 50):
        config, outside = SpaceChange(old, new).carried_over(earlier := before.sample(rng))
        assert earlier.items() <= config.items()
        assert ("norm" in config) == ("norm" in genes and config["kind"] == "b")
        if outside:
            with pytest.raises(evo.InputError):
                after.validate(config)
        else:
            assert after.validate(config) == config
        assert abs(after.encode([config])).max() <= 2
        assert after.validate(child := after.placer((), rng)(after.genome(config))) == child

"""`screening` on made-up backbones, whose prices and losses are known."""

import pytest

import evo

LOSSES = {"good": 1.0, "near": 1.1, "poor": 3.0}
OPTIONS = {
    "backbones": dict.fromkeys(LOSSES, 64),
    "seconds": 600,
    "images": {"proxy": 100, "train": 1000, "validation": 100, "test": 0}
    | {"test_seconds": 0, "solving_seconds": 0},
    "lr": dict.fromkeys(LOSSES, 1e-4),
    "short": {"flip": False, "distortion": 0.0},
    "long": {"flip": True, "distortion": 0.25},
}
GENES = {
    "backbone": {"choices": list(LOSSES)},
    "head_samples": {"low": 100, "high": 1000, "when": {"unfrozen": 0}},
    "tuning_epochs": {"low": 2, "high": 12, "when": {"unfrozen": {"min": 1}}},
}


def loss(config):
    """A resolution above 96 gains nothing."""
    return LOSSES[config["backbone"]] * (0.9 if config["resolution"] > 64 else 1)


def search(tmp_path, image_ms, **limits):
    def train(job):
        job.report(job.epochs[-1], loss=loss(job.config) - 0.1 * bool(job.config["unfrozen"]))

    run = evo.search(
        {"name": "pretrained", "genes": GENES},
        {
            "function": train,
            "proxies": lambda job: {"frozen_fit": -loss(job.config)},
            "attributes": lambda config: {"image_ms": image_ms * (config["resolution"] / 64) ** 2},
        },
        metric="loss",
        direction="minimize",
        epochs=12,
        strategy="screening",
        options={"screening": OPTIONS},
        backend="inline",
        dir=tmp_path,
        progress=False,
        **limits,
    )
    return run.candidates, run.jobs[["key"]].merge(run.candidates, on="key")


def test_it_grows_only_leaders_then_fine_tunes_and_keeps_ladder_near_them(tmp_path):
    candidates, jobs = search(tmp_path, image_ms=1, budget=12)
    highest = candidates.groupby("backbone")["resolution"].max().to_dict()
    assert highest == {"good": 128, "near": 128, "poor": 64}
    first, tuned = jobs.iloc[0], jobs[jobs["unfrozen"] > 0].iloc[0]
    assert (first["backbone"], first["unfrozen"], first["head_samples"]) == ("good", 0, 1000)
    assert (tuned["backbone"], tuned["tuning_epochs"], tuned["flip"]) == ("good", 12, True)
    assert jobs["key"].nunique() > 8 and "poor" not in set(jobs["backbone"])


def test_with_little_time_it_solves_a_head_on_the_images_that_it_can_afford(tmp_path):
    candidates, jobs = search(tmp_path, image_ms=1000, time=600)
    assert set(candidates["resolution"]) == {64} and not jobs["unfrozen"].any()
    assert jobs["head_samples"].iloc[0] == pytest.approx(0.85 * 600, abs=10)

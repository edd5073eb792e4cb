"""Searches to show, and a browser to show them in."""

import base64
import gzip
import json
import math
import re

import evo
from evo.cli.main import main

MARKUP = "</script><img src=x onerror=alert(1)>[red]$\\frac{$ {{7*7}} 学\x1b[2J"
GENES = {
    "lr": {"low": 1e-4, "high": 1e-1, "log": True},
    "depth": {"low": 1, "high": 9},
    "block": {"choices": ["conv", MARKUP]},
}


def loss(config, epoch):
    return abs(math.log10(config["lr"]) + 2.5) + 1 / epoch


async def train(job):
    if job.config["depth"] == 9:
        raise ValueError(f"too deep at lr {job.config['lr']}: {MARKUP}")
    for epoch in job.epochs:
        job.report(epoch, val_loss=loss(job.config, epoch), memory=job.config["depth"])


async def scores(job):
    return {"knows": -loss(job.config, 1), MARKUP: job.seed % 7}


async def always_fail(job):
    raise RuntimeError(f"no data for job {job.seed}: {MARKUP}")


def search(folder, evaluator=train, space=GENES, **settings):
    defaults = {"metric": "val_loss", "direction": "minimize", "epochs": 9, "budget": 6}
    defaults |= {"workers": 1, "strategy": "random", "progress": False}
    return evo.search(space, evaluator, dir=folder, **defaults | settings)


def report(out, *dirs):
    assert main(["report", *map(str, dirs), "--out", str(out)]) == 0
    return out.read_text()


def unpacked(text):
    return json.loads(gzip.decompress(base64.b64decode(text)))


def data_in(page):
    """Return what a saved page holds of its first search, for its scripts."""
    return unpacked(re.search(r'data-runs="([^"]*)"', page)[1])[0]


def verdicts_in(page):
    data = data_in(page)
    verdicts = (verdict for chunk in data["verdicts"] for verdict in unpacked(chunk))
    states = data["columns"]["state"]
    return {n: verdict | {"state": states[n]} for n, verdict in enumerate(verdicts)}

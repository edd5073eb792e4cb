"""Searches to show, and a browser to show them in."""

import base64
import gzip
import json
import math
import os
import re
from contextlib import contextmanager

import evo
from evo.cli.main import main

MARKUP = "</script><img src=x onerror=alert(1)>[red]$\\frac{$ {{7*7}} 学\x1b[2J"
GENES = {
    "lr": {"low": 1e-4, "high": 1e-1, "log": True},
    "depth": {"low": 1, "high": 9},
    "block": {"choices": ["conv", MARKUP]},
}
BROWSER_FLAGS = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update", "--hide-scrollbars"),
    "--host-resolver-rules=MAP * ~NOTFOUND",
)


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


def verdicts_in(page):
    packed = re.search(r'data-verdicts="([^"]*)"', page)[1]
    return {v["id"]: v for v in json.loads(gzip.decompress(base64.b64decode(packed)))}


@contextmanager
def chromium(binary, driver):
    """With both paths given, Selenium downloads nothing."""
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = binary
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    for flag in (*BROWSER_FLAGS, *(["--no-sandbox"] if os.geteuid() == 0 else [])):
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        yield browser


def set_width(browser, width):
    metrics = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)

"""Real samples of the official files."""

import json
import tarfile

import numpy as np
import pandas as pd
import pytest
from built_files import framed, nb101_payload

from evaluators.architectures import nb101
from evaluators.tables import read_table
from evaluators.tables.importers import BenchmarkFile, Selection, convert
from evaluators.tables.importers.nb101 import tfrecord_payloads

NATS = "formats/NATS-tss-v1_0-3ffb9-simple"


def expected_curves(runs, dataset):
    held_out = "test" if dataset in ("cifar10", "cifar10-valid") else "test_and_val"
    runs = runs.sort_values("epoch")
    runs = runs.assign(seconds=runs.groupby(["arch", "seed"]).train_time.cumsum())
    names = {"train_acc": "train_acc", "train_loss": "train_loss", "seconds": "seconds"}
    for theirs, ours in (("x_valid", "val"), ("x_test", "test"), ("ori_test", held_out)):
        names |= {f"{theirs}_{kind}": f"{ours}_{kind}" for kind in ("acc", "loss")}
    means = runs.groupby(["epoch", "arch"])[list(names)].mean()
    return {
        f"{names[column]}@{epoch}": values.to_numpy()
        for epoch, of_epoch in means.groupby("epoch")
        for column, values in of_epoch.dropna(axis=1, how="all").items()
    }


@pytest.fixture(scope="module")
def nats_runs(shared):
    return pd.read_csv(shared / "formats/nats-3archs-expected.csv.gz")


@pytest.mark.parametrize("dataset", ["cifar10-valid", "cifar10", "cifar100", "ImageNet16-120"])
@pytest.mark.parametrize(("schedule", "seed"), [(12, 111), (200, 888), (200, None)])
def test_nats_equals_the_expected_values(load, shared, nats_runs, dataset, schedule, seed):
    runs = nats_runs[(nats_runs.dataset == dataset) & (nats_runs.hp == schedule)]
    expected = expected_curves(runs if seed is None else runs[runs.seed == seed], dataset)
    table = load("nats", shared / NATS, dataset=dataset, schedule=str(schedule), seed=seed)
    assert table.archs == sorted(runs.arch.unique())
    names = sorted(name for name in table.columns if "@" in name)
    assert names == sorted(expected)
    ours, theirs = ([side[name] for name in names] for side in (table.columns, expected))
    np.testing.assert_allclose(ours, theirs, rtol=1e-8)


def test_the_nats_tar_equals_its_folder_and_reports_progress(load, shared, tmp_path):
    with tarfile.open(tmp_path / "nats.tar", "w") as tar:
        tar.add(shared / NATS, "NATS-tss")
    read = []
    source = BenchmarkFile(tmp_path / "nats.tar", read.append)
    table = convert("nats", source, Selection()).table
    np.testing.assert_equal(table.columns, load("nats", shared / NATS).columns)
    assert sum(read) == source.size()


def test_nb101_records_match_their_own_hashes(load, shared):
    path = shared / "formats/ecnas_energy_4V9E.tfrecord"
    with path.open("rb") as file:
        hashes = {json.loads(payload)[0] for payload in tfrecord_payloads(file)}
    table = load("nb101", path)
    assert {nb101.parse(arch).identity() for arch in table.archs} == hashes
    finals = np.array(list(table.curves["val_acc"].values()))
    assert finals.shape == (4, 91)
    assert ((finals > 5) & (finals < 100)).all()


def test_nb101_gives_each_repeat_of_real_cells(load, shared, tmp_path):
    runs = pd.read_csv(shared / "formats/nb101-30cells.csv.gz", dtype={"adjacency": str})
    with (tmp_path / "cells.tfrecord").open("wb") as file:
        for run in runs.itertuples(index=False):
            cell = run.adjacency, run.operations, run.epochs, run.trainable_parameters
            file.write(framed(nb101_payload(*cell, run[6:10], run[10:14])))
    table = load("nb101", tmp_path / "cells.tfrecord", schedule="108", seed=1)
    hashes = [nb101.parse(arch).identity() for arch in table.archs]
    expected = runs[runs.repeat == 1].set_index("hash").loc[hashes]
    for column, values in {
        "val_acc@54": 100 * expected.halfway_validation_accuracy,
        "val_acc@108": 100 * expected.final_validation_accuracy,
        "test_acc@108": 100 * expected.final_test_accuracy,
        "seconds@108": expected.final_training_time,
        "params_m": expected.trainable_parameters / 1e6,
    }.items():
        np.testing.assert_allclose(table.columns[column], values)


def aligned(table, reference, column):
    return pd.Series(reference.columns[column], reference.archs)[table.archs].to_numpy()


def test_suite_zero_names_the_right_cells_and_drops_failed_scores(load, shared):
    table = load("suite-zero", shared / "formats/zc_nasbench201_20p.json")
    reference = read_table(shared / "tables/nb201-cifar10.csv.gz")
    # The zen score tells apart cells with the same operations on other edges.
    np.testing.assert_allclose(
        table.proxies["zen"], aligned(table, reference, "proxy:zen"), rtol=1e-5
    )
    assert np.isnan(table.proxies["jacov"]).sum() == 40
    assert list(table.curves) == ["test_acc_one_seed"]


@pytest.mark.parametrize("space", ["micro", "macro"])
def test_suite_zero_calls_a_transnas_score_the_best_epochs(load, shared, space):
    path = shared / f"formats/zc_transbench101_{space}.early_subset.json"
    table = load("suite-zero", path, dataset="class_scene")
    reference = read_table(shared / f"tables/transnas-{space}-class_scene.csv.gz")
    gain = table.columns["val_acc_best@25"] - aligned(table, reference, "val_acc@25")
    assert gain.min() > -1e-4
    assert 0.5 < (gain < 1e-4).mean() < 1

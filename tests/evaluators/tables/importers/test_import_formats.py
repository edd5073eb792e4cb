"""Every format, on files built to its structure."""

import bz2
import io
import json
import os
import pickle
import tarfile
import tracemalloc

import built_files
import numpy as np
import pandas as pd
import pytest
import torch
from built_files import CELLS
from hypothesis import given, settings
from hypothesis import strategies as st

from evaluators.errors import InputError
from evaluators.tables import Lookup, read_table
from evaluators.tables.importers import FORMATS, BenchmarkFile, Selection, convert, join
from evaluators.tables.importers.nb101 import tfrecord_payloads

PAYLOADS = built_files.nb101_payloads()
RECORDS = b"".join(map(built_files.framed, PAYLOADS))
seeded = settings(max_examples=200, derandomize=True, deadline=None, database=None)


@pytest.fixture
def nats(tmp_path):
    return built_files.nats_folder(tmp_path / "nats")


def test_each_figure_names_its_split_and_schedule(load, nats):
    long = load("nats", nats, dataset="CIFAR100", seed=777)
    assert list(long.curves["val_acc"]) == [200]
    assert long.columns["val_acc@200"].tolist() == [1200, 1201, 1202]
    assert long.columns["test_acc@200"].tolist() == [2200, 2201, 2202]
    assert long.columns["test_and_val_acc@12"].tolist() == [3200, 3201, 3202]
    labels = [long.attributes[name][0] for name in ("dataset", "schedule", "runs")]
    assert labels == ["cifar100", "200 epochs", "seed 777"]
    reported = Lookup(long, "val_acc", resumable=True).train(0, 0, 200).metrics[200]
    assert set(reported) == {"val_acc", "val_loss", "train_acc", "train_loss"}


def test_the_final_schedule_takes_the_end_of_each_run_and_the_mean_of_seeds(load, nats):
    table = load("nats", nats, dataset="cifar100", schedule="final")
    assert {e: v[0] for e, v in table.curves["val_acc"].items()} == {12: 1012.25, 200: 1200.25}
    assert {e: v[0] for e, v in table.curves["seconds"].items()} == {12: 24, 200: 400}


@pytest.mark.parametrize(
    ("selection", "message"),
    [
        ({"dataset": "cifar1000"}, "Did you mean 'cifar100'"),
        ({"schedule": "90"}, "It has: 12, 200, final"),
        ({"dataset": "cifar100", "seed": 1}, r"seeds \[777, 888\]"),
    ],
)
def test_a_selection_that_is_not_there_lists_what_is(load, nats, selection, message):
    with pytest.raises(InputError, match=message):
        load("nats", nats, **selection)


@pytest.mark.parametrize("zipped", [True, False])
def test_the_nb201_pth_equals_nats(load, nats, tmp_path, zipped):
    content = built_files.nb201_content() | {"weights": torch.ones(3)}
    torch.save(content, tmp_path / "nb201.pth", _use_new_zipfile_serialization=zipped)
    table = load("nb201", tmp_path / "nb201.pth", dataset="cifar100")
    np.testing.assert_equal(table.columns, load("nats", nats, dataset="cifar100").columns)
    assert table.attributes["latency_s"][0] == 0.25


def test_transnas(load, tmp_path):
    torch.save(built_files.transnas_content(), path := tmp_path / "transnas.pth")
    table = load("transnas-macro", path, dataset="jigsaw")
    assert table.archs == ["64-2311-basic", "64-4111-basic"]
    first = {name: [v[0] for v in curve.values()] for name, curve in table.curves.items()}
    assert first == {"seconds": [10, 21], "test_acc": [52, 53], "val_acc": [50, 51]}
    assert [times[1] for times in table.curves["seconds"].values()] == [3550, 363_601]
    assert load("transnas-micro", path, dataset="jigsaw").columns["val_acc@1"].tolist() == [80, 70]
    with pytest.raises(InputError, match="Choose with --dataset: class_scene, jigsaw"):
        load("transnas-micro", path)


def test_syne_tunes_nb201_validation_error_is_a_test_score(load, tmp_path):
    folder = built_files.nb201_blackbox(tmp_path / "nasbench201")
    table = load("syne-tune", folder, dataset="cifar10", seed=999)
    assert table.archs == CELLS
    assert table.columns["test_error@3"].tolist() == [4, 14, 24]
    assert table.attributes["params"].tolist() == [0, 1, 2]
    assert table.has_only_test_scores
    mean = load("syne-tune", folder, dataset="cifar100")
    assert mean.columns["test_and_val_error@1"].tolist() == [101, 111, 121]


def test_another_blackbox_becomes_a_table_of_genes(load, tmp_path):
    objectives = {
        "metric_valid_loss": lambda task, row, seed, epoch: np.where(seed, row + seed, np.nan),
        "metric_final_test_error": lambda task, row, seed, epoch: row,
    }
    genes = {"hp_units": [16, 32, 64], "hp_act": ["relu", "tanh", "relu"]}
    table = load("syne-tune", built_files.blackbox(tmp_path / "fc", genes, ["naval"], objectives))
    assert table.genes == {"units": [16, 32, 64], "act": ["relu", "tanh", "relu"]}
    assert table.metrics == ["val_loss"]
    assert table.columns["val_loss@3"].tolist() == [1.5, 2.5, 3.5]
    assert "test_final_error" in table.attributes


def test_tabrepos_plain_error_and_its_rank_are_test_scores(load, tmp_path):
    names = ["metric_error", "metric_error_val", "metric_elapsed_time", "rank"]
    objectives = dict.fromkeys(names, lambda task, row, seed, epoch: 1 + row)
    folder = built_files.blackbox(tmp_path / "t", {"depth": [1, 2, 3]}, ["a"], objectives, epochs=1)
    table = load("syne-tune", folder)
    assert table.metrics == ["val_error"]
    assert {"test_error@1", "test_rank@1"} <= table.attributes.keys()


def test_each_task_may_have_files_of_its_own_and_settings_twice(load, tmp_path):
    (folder := tmp_path / "pd1").mkdir()
    metadata = {"task_names": ["lm", "wmt"], "objectives_names": ["metric_valid_error_rate"]}
    (folder / "metadata.json").write_text(json.dumps(metadata))
    pd.DataFrame({"lr": [0.1, 0.2, 0.1]}).to_parquet(folder / "wmt-hyperparameters.parquet")
    np.save(folder / "wmt-objectives_evaluations.npy", np.arange(6.0).reshape(3, 1, 2, 1))
    np.save(folder / "wmt-fidelity_values.npy", [5, 10])
    table = load("syne-tune", folder, dataset="wmt")
    assert table.genes == {"lr": [0.1, 0.2]}
    assert sorted(table.every_row().columns["val_error_rate@10"]) == [1, 3, 5]


def test_nb101_schedules_and_repeats(load, tmp_path):
    (path := tmp_path / "nb101.tfrecord").write_bytes(RECORDS)
    assert {e: v[0] for e, v in load("nb101", path).curves["val_acc"].items()} == {
        4: 62.5,
        108: 62.5,
    }
    one = load("nb101", path, schedule="108", seed=2)
    assert {e: v[0] for e, v in one.curves["val_acc"].items()} == {54: 50, 108: 75}
    assert one.attributes["params_m"].tolist() == [2, 2]


def peak_bytes(format_name, path, **selection):
    tracemalloc.start()
    try:
        convert(format_name, BenchmarkFile(path), Selection(**selection))
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_nb101_streams(tmp_path):
    (path := tmp_path / "nb101.tfrecord").write_bytes(RECORDS * 2000)
    assert peak_bytes("nb101", path) < path.stat().st_size / 4


def test_nats_streams(tmp_path):
    (folder := tmp_path / "nats").mkdir()
    records = {"12": built_files.nb201_record(0, 12), "ballast": bytes(1_000_000)}
    member = bz2.compress(pickle.dumps(records))
    for index in range(30):
        (folder / f"{index}.pickle.pbz2").write_bytes(member)
    assert peak_bytes("nats", folder, dataset="cifar100", schedule="12") < 30_000_000 / 4


class Hostile:
    def __init__(self, trace):
        self.trace = trace

    def __reduce__(self):
        return os.mkdir, (str(self.trace),)


@pytest.mark.parametrize("format_name", ["nats", "nb201", "transnas-micro"])
@pytest.mark.parametrize("zipped", [True, False])
def test_a_hostile_pickle_is_refused_and_runs_nothing(load, nats, tmp_path, format_name, zipped):
    hostile = {"data": Hostile(tmp_path / "trace")}
    (nats / "000001.pickle.pbz2").write_bytes(bz2.compress(pickle.dumps(hostile)))
    torch.save(hostile, tmp_path / "file.pth", _use_new_zipfile_serialization=zipped)
    with pytest.raises(InputError, match=r"asks for posix\.mkdir"):
        load(format_name, nats if format_name == "nats" else tmp_path / "file.pth")
    assert not (tmp_path / "trace").exists()


def test_numpy_objects_are_refused(load, tmp_path):
    torch.save(np.array([None]), tmp_path / "file.pth")
    with pytest.raises(InputError, match="not numbers"):
        load("nb201", tmp_path / "file.pth")


@pytest.fixture
def files(nats, tmp_path):
    """The content of one file of each kind, by the formats that read it."""
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        tar.add(nats, "nats")
    contents = {"nats": archive.getvalue(), "nb101": RECORDS}
    for name, content in (
        ("nb201", built_files.nb201_content()),
        ("transnas", built_files.transnas_content()),
    ):
        torch.save(content, tmp_path / name, _use_new_zipfile_serialization=name == "transnas")
        contents[name] = (tmp_path / name).read_bytes()
    return contents | {"suite-zero": b'{"cifar100": {"(0, 1, 2, 3, 4, 0)": {"val_accuracy": 9}}}'}


@pytest.mark.parametrize("format_name", FORMATS)
def test_truncated_empty_and_foreign_files_are_refused(load, files, tmp_path, format_name):
    own = files.pop("transnas" if format_name.startswith("transnas") else format_name, b"")
    dataset = {"nats": "cifar100", "nb201": "cifar100", "nb101": None, "suite-zero": None}
    selection = {"dataset": dataset.get(format_name, "jigsaw")}
    path = tmp_path / "download"
    if own:
        path.write_bytes(own)
        assert len(load(format_name, path, **selection)) > 0
    for content in (own[: len(own) // 3 + 1], b"", b"<html>Quota exceeded</html>", *files.values()):
        path.write_bytes(content)
        with pytest.raises(InputError):
            load(format_name, path, **selection)


def test_a_tar_cut_between_two_members_is_refused(load, files, tmp_path):
    with tarfile.open(fileobj=io.BytesIO(files["nats"])) as tar:
        end = tar.getmembers()[-1].offset
    (tmp_path / "cut.tar").write_bytes(files["nats"][:end])
    with pytest.raises(InputError, match="no end marker"):
        load("nats", tmp_path / "cut.tar", dataset="cifar100")


@seeded
@given(st.integers(0, len(RECORDS) - 1), st.integers(1, 255))
def test_any_changed_byte_of_a_tfrecord_is_noticed(position, flip):
    damaged = bytearray(RECORDS)
    damaged[position] ^= flip
    with pytest.raises(InputError, match=r"Record \d+ of the file"):
        list(tfrecord_payloads(io.BytesIO(damaged)))


@seeded
@given(st.lists(st.binary(max_size=20), max_size=4), st.integers(0, 150))
def test_a_cut_tfrecord_gives_whole_records_or_an_error(payloads, size):
    content = b"".join(map(built_files.framed, payloads))[:size]
    try:
        found = list(tfrecord_payloads(io.BytesIO(content)))
    except InputError as error:
        assert "cut short" in str(error)
    else:
        assert b"".join(map(built_files.framed, found)) == content


@seeded
@given(st.integers(0, len(PAYLOADS[0])), st.integers(0, 6), st.text('01,"[]A/=-e.', max_size=4))
def test_any_edited_nb101_record_gives_a_row_or_a_message(tmp_path_factory, start, length, text):
    path = tmp_path_factory.getbasetemp() / "edited.tfrecord"
    payload = PAYLOADS[0][:start] + text.encode() + PAYLOADS[0][start + length :]
    path.write_bytes(built_files.framed(payload))
    try:
        table = convert("nb101", BenchmarkFile(path), Selection()).table
    except InputError as error:
        assert 20 < len(str(error)) < 500
    else:
        assert (len(table), table.metrics) == (1, ["train_acc", "val_acc"])


class TestJoin:
    @pytest.fixture
    def joined(self, nats, tmp_path):
        def to(text, **selection):
            (tmp_path / "other.csv").write_text(text)
            imported = convert("nats", BenchmarkFile(nats), Selection("cifar100", **selection))
            return join(imported, read_table(tmp_path / "other.csv")).table

        return to

    def test_the_side_with_validation_scores_gives_the_rows(self, joined):
        table = joined(f"arch,test_acc@9,proxy:zen\nother,1,2\n{CELLS[1]},3,4\n")
        assert table.archs == CELLS
        np.testing.assert_equal(table.proxies["zen"], [np.nan, 4, np.nan])

    def test_a_curve_never_mixes_two_sources(self, joined):
        table = joined(f"arch,val_acc@200\n{CELLS[2]},70\n", schedule="12")
        assert {e: v.tolist() for e, v in table.curves["val_acc"].items()} == {200: [70]}
        assert table.attributes["params_m"].tolist() == [0.5]

    @pytest.mark.parametrize(
        ("text", "message"),
        [
            (f"arch,dataset\n{CELLS[0]},cifar10\n", "same --dataset"),
            (f"arch,schedule\n{CELLS[0]},12 epochs\n", "same --schedule"),
            ("arch,val_acc@1\n64-2311-basic,1\n", "no architecture in common"),
            ("gene:lr,val_acc@1\n0.1,1\n", "has genes"),
        ],
    )
    def test_other_benchmarks_are_refused(self, joined, text, message):
        with pytest.raises(InputError, match=message):
            joined(text)

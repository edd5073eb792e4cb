"""From a download to a finished search, through the command line."""

import json
import shutil
import subprocess
import sys

import built_files
import pyarrow.parquet
import pytest
import torch

from evo.cli.main import main


@pytest.fixture
def evoladder(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        ended = main(list(map(str, arguments)))
        output = capsys.readouterr()
        assert ended == status, output.err
        return output.err if status else output.out

    return run


@pytest.fixture
def search(evoladder, tmp_path):
    """Search a table with the lines of config that its import printed."""

    def run(advice, metric="val_acc", status=0):
        head = f"[search]\nmetric = '{metric}'\ndirection = 'maximize'\nbudget = 3\n"
        (tmp_path / "search.toml").write_text(head + advice.split("config:")[-1])
        output = evoladder("run", "search.toml", status=status)
        if status:
            return output
        return json.loads(evoladder("status", "runs/search", "--json"))["best"]

    return run


@pytest.mark.parametrize(
    ("arguments", "metric"),
    [
        ("nats NATS-tss-v1_0-3ffb9-simple", "val_acc"),
        ("nats NATS-tss-v1_0-3ffb9-simple --dataset cifar100 --schedule final", "val_acc"),
        ("nb101 ecnas_energy_4V9E.tfrecord", "val_acc"),
        ("suite-zero zc_transbench101_micro.early_subset.json --dataset jigsaw", "val_acc_best"),
        ("suite-zero zc_transbench101_macro.early_subset.json --dataset normal", "val_ssim_best"),
    ],
)
def test_a_real_sample_can_be_searched(evoladder, search, shared, arguments, metric):
    format_name, sample, *flags = arguments.split()
    advice = evoladder("import", format_name, shared / "formats" / sample, *flags, "--out", "t.csv")
    assert search(advice, metric)["value"] > 0


@pytest.mark.parametrize("sample", ["zc_nasbench201_20p.json", "zc_nasbench201_early_725.json"])
def test_test_scores_are_searched_only_once_joined(evoladder, search, shared, sample):
    command = "import", "suite-zero", shared / "formats" / sample, "--dataset", "cifar10"
    assert "only test scores" in evoladder(*command, "--out", "t.parquet")
    config = "[space]\nname = 'nb201'\n[evaluator]\ntable = 't.parquet'"
    assert "only test scores" in search(config, status=2)

    curves = shared / "tables/nb201-cifar10-13proxies.csv.gz"
    assert search(evoladder(*command, "--join", curves, "--out", "t.parquet"))["value"] > 80


def test_a_blackbox_of_test_scores_joins_nats(evoladder, search, tmp_path):
    nats = built_files.nats_folder(tmp_path / "nats")
    blackbox = built_files.nb201_blackbox(tmp_path / "blackbox")
    for source in (("nats", nats), ("syne-tune", blackbox, "--join", "t.csv.gz")):
        advice = evoladder("import", *source, "--dataset", "cifar100", "--out", "t.csv.gz")
    assert "test_and_val_error at" in advice
    assert search(advice)["value"] == 1202.25


def test_a_failed_import_leaves_the_old_table(evoladder, tmp_path, monkeypatch):
    nats = built_files.nats_folder(tmp_path / "nats")
    (tmp_path / "t.parquet").write_text("old")
    command = "import", "nats", nats, "--dataset", "cifar100", "--out", "t.parquet"

    def fill_the_disk(table, path, **options):
        path.write_text("half")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(pyarrow.parquet, "write_table", fill_the_disk)
    assert "No space left" in evoladder(*command, status=2)
    last = nats / "000002.pickle.pbz2"
    last.write_bytes(last.read_bytes()[:-40])
    assert "000002.pickle.pbz2" in evoladder(*command, status=2)
    shutil.rmtree(nats)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"t.parquet": "old"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("nat empty --out t.csv", "Did you mean 'nats'"),
        ("nb101 absent --out t.csv", "no file or folder"),
        ("nb101 empty --out t.csv", "is empty"),
        ("nb101 text.csv --out t.csv", "uncompressed TFRecord"),
        ("nb101 text.csv --out t.xlsx", "must end in .parquet"),
        ("nb101 text.csv --out absent/t.csv", "not a folder"),
        ("nb101 text.csv --out text.csv", "would overwrite the source"),
    ],
)
def test_bad_input_gets_status_2_and_a_message(evoladder, tmp_path, arguments, message):
    (tmp_path / "empty").touch()
    (tmp_path / "text.csv").write_text("arch,val_acc@1\n")
    assert message in evoladder("import", *arguments.split(), status=2)


def test_a_pth_imports_without_torch(tmp_path):
    torch.save(built_files.transnas_content(), tmp_path / "transnas.pth")
    script = (
        "import sys; from evo.cli.main import main;"
        "status = main('import transnas-micro transnas.pth --dataset jigsaw --out t.csv'.split());"
        "sys.exit(status or 'torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert "64-41414-3_01_213" in (tmp_path / "t.csv").read_text()

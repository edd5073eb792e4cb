import argparse
import csv
import json
import os
import subprocess
import sys
import tempfile
import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import mean

from benchmarks import fit, markdown
from benchmarks.arguments import data_parser, seed_range
from benchmarks.fit import data

KEPT = Path(__file__).with_name("runs.csv")
_KEY = ("machine", "seconds", "data", "method", "seed")
_FIELDS = (*_KEY, "accuracy", "took", "card", "note")
GROUPS = {
    "`fit`": ("fit",),
    "the commonest class": ("commonest",),
    "a plain network": ("plain-12", "plain-20"),
    "ResNet-18 with a linear head": ("linear-64", "linear-128", "linear-224"),
    "ResNet-18, fine-tuned": ("tuned-64", "tuned-128"),
    "Optuna": ("optuna-median", "optuna-halving"),
    "`fit --from-scratch --max-params 100k`": ("fit-scratch",),
}
"""On each data set, a group counts with the method whose mean is best."""
_BASELINES = list(GROUPS)[1:5]
_TIME_TOLERANCE = 0.1
_writing = threading.Lock()


def main() -> None:
    args = _arguments()
    done = {tuple(row[key] for key in _KEY) for row in _rows(args.kept)}
    runs = [(n, m, s) for s in args.seeds for n in args.sets for m in args.methods]
    wanted = [run for run in runs if (args.machine, *map(str, (args.seconds, *run))) not in done]
    with ThreadPoolExecutor(args.side_by_side) as pool:
        list(pool.map(partial(_run, args), [] if args.cached else wanted))
    tables = defaultdict(list)
    for row in _rows(args.kept):
        tables[row["machine"], row["seconds"]].append(row)
    for (machine, seconds), rows in tables.items():
        print(f"\n{machine}, {seconds} s a run:\n\n{_table(rows)}\n\n{_targets(rows)}")


def _arguments() -> argparse.Namespace:
    parser = data_parser(fit.__doc__)
    add, methods = parser.add_argument, [m for group in GROUPS.values() for m in group]
    add("--fashion", type=Path, default=data.FASHION, help="the folder of Fashion-MNIST's files")
    add("--seconds", type=int, default=600, help="of each run")
    add("--seeds", type=seed_range, default=range(3), help="such as 0-2")
    add("--sets", nargs="+", choices=data.NAMES, default=data.NAMES)
    add("--methods", nargs="+", choices=methods, default=methods)
    add("--device", choices=("cpu", "cuda"), default="cpu")
    add("--threads", type=int, default=2, help="of each run")
    add("--side-by-side", type=int, default=1, help="runs at a time")
    add("--machine", default="2 cores", help="the label that the runs are kept under")
    add("--weights", type=Path, help="a folder of backbones, in place of the hub")
    add("--kept", type=Path, default=KEPT, help="the file of finished runs")
    add("--cached", action="store_true", help="run nothing; report the runs that are kept")
    return parser.parse_args()


def _rows(file: Path) -> list[dict[str, str]]:
    return list(csv.DictReader(file.read_text("utf-8").splitlines())) if file.exists() else []


def _run(args: argparse.Namespace, run: tuple[str, str, int]) -> None:
    name, method, seed = run
    with tempfile.TemporaryDirectory() as folder:
        data.write(name, seed, args.data, args.fashion, Path(folder, "data.npz"))
        words = [method, folder, args.seconds, seed, args.device]
        words += [args.weights.absolute()] if args.weights else []
        threads = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(args.threads))
        command = [sys.executable, "-m", "benchmarks.fit.methods", *map(str, words)]
        ended = subprocess.run(command, env=os.environ | threads, capture_output=True, text=True)
    outcome = "failed" if ended.returncode else ended.stdout.splitlines()[-1]
    print(f"{ended.stderr}{name} {method} seed {seed}: {outcome}", file=sys.stderr)
    if ended.returncode:
        return
    result = json.loads(outcome)
    row = dict(zip(_KEY, (args.machine, args.seconds, *run), strict=True)) | result
    row |= {"accuracy": f"{result['accuracy']:.2f}", "took": f"{result['took']:.1f}"}
    with _writing, args.kept.open("a", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, _FIELDS, lineterminator="\n")
        if not file.tell():
            writer.writeheader()
        writer.writerow(row)


def _best(rows: list[dict[str, str]], name: str, group: str) -> list[float]:
    """Each seed's accuracy."""
    found = (
        [float(r["accuracy"]) for r in rows if (r["data"], r["method"]) == (name, method)]
        for method in GROUPS[group]
    )
    return max(filter(None, found), key=mean, default=[])


def _table(rows: list[dict[str, str]]) -> str:
    def cell(values: list[float]) -> str:
        return f"{mean(values):.1f} ({len(values)})" if values else "not run"

    lines = [[g, *(cell(_best(rows, name, g)) for name in data.NAMES)] for g in GROUPS]
    return markdown.table(["test accuracy (seeds)", *data.NAMES], lines)


def _targets(rows: list[dict[str, str]]) -> str:
    def leads(ours: str, rivals: list[str]) -> list[float]:
        """On each data set where all of them were run."""
        sets = ([_best(rows, name, group) for group in (ours, *rivals)] for name in data.NAMES)
        return [mean(s[0]) - max(map(mean, s[1:])) for s in sets if all(s)]

    ours, *_, optuna, scratch = GROUPS
    lines = []
    for target, found, least, least_mean in (
        ("no worse than the best baseline, and 2 ahead on average", leads(ours, _BASELINES), 0, 2),
        ("ahead of Optuna", leads(ours, [optuna]), 0, 0),
        ("from scratch, 2 ahead of the plain network", leads(scratch, _BASELINES[1:2]), 2, 2),
    ):
        holds = len(found) == len(data.NAMES) and min(found) >= least and mean(found) >= least_mean
        shown = ", ".join(f"{lead:+.1f}" for lead in found) or "not run"
        lines.append([target, shown, markdown.verdict(holds)])
    if fits := [row for row in rows if row["method"].startswith("fit")]:
        shares = [float(row["took"]) / float(row["seconds"]) for row in fits]
        is_on_time = max(abs(share - 1) for share in shares) <= _TIME_TOLERANCE
        span = f"{min(shares):.0%} to {max(shares):.0%}"
        lines.append(["ends within 10% of the time", span, markdown.verdict(is_on_time)])
        same = sum(row["card"] == row["accuracy"] for row in fits)
        verdict = markdown.verdict(same == len(fits))
        lines.append(["`predict` gives the card's score", f"{same} of {len(fits)}", verdict])
    return markdown.table(["target", "measured", "met"], lines)


if __name__ == "__main__":
    main()

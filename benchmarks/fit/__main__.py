import argparse
import csv
import json
import os
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks import fit
from benchmarks.arguments import data_parser, seed_range
from benchmarks.fit import data
from benchmarks.fit.report import METHODS, SEEDS, report

KEPT = Path(__file__).with_name("runs.csv")
_KEY = ("machine", "seconds", "data", "method", "seed")
_FIELDS = (*_KEY, "accuracy", "took", "card", "note")
_writing = threading.Lock()


def main() -> None:
    args = _arguments()
    done = {tuple(row[key] for key in _KEY) for row in _rows(args.kept)}
    runs = [(n, m, s) for s in args.seeds for n in args.sets for m in args.methods]
    wanted = [run for run in runs if (args.machine, *map(str, (args.seconds, *run))) not in done]
    with ThreadPoolExecutor(args.side_by_side) as pool:
        list(pool.map(partial(_run, args), [] if args.cached else wanted))
    print(report(_rows(args.kept)))


def _arguments() -> argparse.Namespace:
    parser = data_parser(fit.__doc__)
    add = parser.add_argument
    add("--fashion", type=Path, default=data.FASHION, help="the folder of Fashion-MNIST's files")
    add("--seconds", type=int, default=600, help="of each run")
    add("--seeds", type=seed_range, default=range(SEEDS), help="such as 0-2")
    add("--sets", nargs="+", choices=data.NAMES, default=data.NAMES)
    add("--methods", nargs="+", choices=METHODS, default=METHODS)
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


if __name__ == "__main__":
    main()

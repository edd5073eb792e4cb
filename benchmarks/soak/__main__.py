import argparse
import shutil
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks import soak


def main() -> None:
    parser = argparse.ArgumentParser(description=soak.__doc__)
    parser.add_argument("--kills", type=int, default=1000, help="in all")
    parser.add_argument("--searches", type=int, default=2, help="side by side")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    numbers = range(args.searches)
    folders = [Path(tempfile.mkdtemp(prefix="soak-")) for _ in numbers]
    kills = [len(range(number, args.kills, args.searches)) for number in numbers]
    print("A search that breaks a promise is kept in its folder:", *folders, flush=True)
    with ProcessPoolExecutor(args.searches) as pool:
        verdicts = pool.map(soak.soak, folders, kills, [args.seed + number for number in numbers])
        for folder, verdict in zip(folders, verdicts, strict=True):
            print(verdict, flush=True)
            shutil.rmtree(folder)


if __name__ == "__main__":
    main()

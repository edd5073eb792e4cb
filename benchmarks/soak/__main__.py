import argparse
import tempfile
from pathlib import Path

from benchmarks import soak

parser = argparse.ArgumentParser(description=soak.__doc__)
parser.add_argument("--kills", type=int, default=1000)
parser.add_argument("--seed", type=int, default=0)
args = parser.parse_args()
with tempfile.TemporaryDirectory() as folder:
    print(soak.soak(Path(folder), args.kills, args.seed))

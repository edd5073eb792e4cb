"""One search of ours, with nothing set but the time and the workers."""

import json
import os
import sys
import time

import evo
from benchmarks.live.tasks import SEARCH_VARIABLE, WORKERS, Search


def main() -> None:
    search = Search.from_arguments(sys.argv[1:])
    os.environ[SEARCH_VARIABLE] = json.dumps(sys.argv[1:])
    evo.search(
        search.task.genes,
        f"benchmarks.live.{search.task.trainer.partition(':')[0]}:train",
        metric="val_loss",
        direction="minimize",
        epochs=search.task.epochs,
        time=search.deadline - time.time(),
        workers=WORKERS,
        seed=search.seed,
        dir=search.folder / "run",
        progress=False,
    )


if __name__ == "__main__":
    main()

"""One search, as a user's script would make it. It runs until it is killed."""

import sys
import time
from pathlib import Path

from benchmarks.live.objectives.tasks import TASKS, Logged


def main(side: str, name: str, seed: str, folder: str, deadline: str) -> None:
    task = TASKS[name]
    objective = Logged(task.objective(), Path(folder, "results.txt"), task.sign)
    if side == "optuna":
        import optuna

        optuna.logging.set_verbosity(optuna.logging.WARNING)
        sampler = optuna.samplers.TPESampler(seed=int(seed))  # the default, but for its seed
        optuna.create_study(direction=task.direction, sampler=sampler).optimize(objective)
    else:
        import evaluators
        import evo

        evo.search(
            None,
            evaluators.from_optuna(objective),
            direction=task.direction,
            time=float(deadline) - time.time(),
            workers=1,
            backend="inline",
            seed=int(seed),
            dir=Path(folder, "run"),
            progress=False,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])

"""`evoladder shrink`."""

import argparse
import atexit
import gc
import sys
from pathlib import Path
from typing import Any

from evaluators.errors import InputError
from evaluators.settings import resolve
from evaluators.trainer.data.errors import with_flags
from evo.cli.fit import data_keys
from evo.shrinking.api import shrink


def run(args: argparse.Namespace) -> int:
    functions: dict[str, Any] = {
        name: resolve(given) for name in ("metric", "loss", "step") if (given := vars(args)[name])
    }
    atexit.register(gc.freeze)  # or the exit looks through torch's objects for seconds
    try:
        shrink(
            args.model,
            args.data,
            args.speedup,
            max_latency=args.max_latency,
            max_params=args.max_params,
            time=args.time,
            test=args.test_data,
            runtime=args.runtime,
            batch_size=args.batch_size,
            int8=args.int8,
            out=args.out,
            onnx=args.onnx,
            dir=args.dir or Path("runs", args.out.expanduser().resolve().name),
            fresh=args.fresh,
            seed=args.seed,
            workers=args.workers,
            devices=args.devices,
            data_settings={key: value for key, value in data_keys(args).items() if key != "data"},
            **functions,
        )
    except InputError as error:
        raise InputError(with_flags(str(error))) from error
    except KeyboardInterrupt:
        print("Stopped. The same command goes on from here.", file=sys.stderr)
        raise
    return 0

"""`evoladder fit`."""

import argparse
import atexit
import gc
import sys
from pathlib import Path

from evaluators.errors import InputError
from evaluators.fitting.clock import Clock
from evo.backends.head_start import collecting_seldom
from evo.fitting.files import FitFiles
from evo.fitting.request import Request, count, from_anywhere, milliseconds
from evo.reports.wording import printable
from evo.store.directory import RunDirectory

_SOURCES, _FOLDERS = ("data", "labels"), ("weights", "data_dir")
_KEYS = (*_SOURCES, *_FOLDERS, "task", "inputs", "target", "groups", "length", "skip_unreadable")


def run(args: argparse.Namespace) -> int:
    clock, request = Clock(), _request(args)
    search = request.checked(args.time, args.devices).search
    clock.total = search.time or 0
    out = args.out.expanduser().resolve()
    files = FitFiles(RunDirectory.at(args.dir or Path("runs", out.name)))
    if args.fresh and files.has_work:
        in_use = (Path.cwd(), Path(request.evaluator["data"]), out)
        _say(f"The earlier search is now in {files.directory.set_aside(in_use)}.")
    schedule = files.schedule_for(request)

    with collecting_seldom():
        from evo.fitting.flow import Fitting  # it loads torch, so the refusals above come first

    atexit.register(gc.freeze)  # or the exit looks through torch's objects for seconds
    try:
        Fitting(request, files, clock, search.devices, out, args.onnx, _say).run(schedule)
    except KeyboardInterrupt:
        print("Stopped. The same command goes on from here.", file=sys.stderr)
        raise
    return 0


def _request(args: argparse.Namespace) -> Request:
    if args.from_scratch and (args.backbones or args.weights):
        raise InputError("--from-scratch cannot go with --backbones or --weights")
    keys = {key: value for key in _KEYS if (value := getattr(args, key)) is not None}
    keys |= {key: from_anywhere(keys[key]) for key in _SOURCES if key in keys}
    keys |= {key: str(Path(keys[key]).expanduser().absolute()) for key in _FOLDERS if key in keys}
    return Request(
        keys,
        args.metric,
        None if args.max_params is None else count(args.max_params),
        None if args.max_latency is None else milliseconds(args.max_latency),
        [] if args.from_scratch else args.backbones and args.backbones.replace(",", " ").split(),
        args.seed,
    )


def _say(text: str) -> None:
    print("\n".join(map(printable, text.splitlines())), flush=True)

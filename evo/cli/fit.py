"""`evoladder fit`."""

import argparse
import atexit
import gc
import sys
from pathlib import Path
from typing import Any

from evaluators.errors import InputError
from evaluators.trainer.data.errors import with_flags
from evaluators.trainer.data.settings import DataSettings
from evo.core.importing import collecting_seldom
from evo.fit.clock import Clock
from evo.fit.files import FitFiles
from evo.fit.request import Request, count, from_anywhere, milliseconds
from evo.reports.wording import printable
from evo.store.directory import RunDirectory

_FOLDERS = ("weights", "data_dir")
_KEYS = (*DataSettings.model_fields, "weights")
"""Of [evaluator]. Each has a flag, as a refusal of the data may name any."""


def run(args: argparse.Namespace) -> int:
    try:
        _fit(args)
    except InputError as error:
        raise InputError(with_flags(str(error))) from error
    return 0


def _fit(args: argparse.Namespace) -> None:
    clock, request = Clock(), _request(args)
    search = request.checked(args.time, args.devices).search
    clock.total = search.time or 0
    out = args.out.expanduser().resolve()
    files = FitFiles(RunDirectory.at(args.dir or Path("runs", out.name)))
    if not args.fresh:
        files.schedule_for(request)

    with collecting_seldom():
        from evo.fit.flow import Fitting  # it loads torch, so the refusals above come first

    atexit.register(gc.freeze)  # or the exit looks through torch's objects for seconds
    try:
        Fitting(request, files, clock, search.devices, out, args.onnx, _say).run(args.fresh)
    except KeyboardInterrupt:
        print("Stopped. The same command goes on from here.", file=sys.stderr)
        raise


def _request(args: argparse.Namespace) -> Request:
    if args.from_scratch and (args.backbones, args.weights) != (None, None):
        raise InputError("--from-scratch cannot go with --backbones or --weights")
    backbones = None if args.backbones is None else args.backbones.replace(",", " ").split()
    if backbones == []:
        raise InputError("--backbones names none. To use none, give --from-scratch.")
    return Request(
        data_keys(args),
        args.metric,
        None if args.max_params is None else count(args.max_params),
        None if args.max_latency is None else milliseconds(args.max_latency),
        [] if args.from_scratch else backbones,
        args.seed,
    )


def data_keys(args: argparse.Namespace) -> dict[str, Any]:
    keys = {key: value for key in _KEYS if (value := getattr(args, key, None)) is not None}
    keys["data"] = from_anywhere(args.data)
    keys |= {"labels": list(map(from_anywhere, args.labels))} if args.labels else {}
    keys |= {key: keys[key][0] for key in ("labels", "image_size") if len(keys.get(key, ())) == 1}
    return keys | {k: str(Path(keys[k]).expanduser().absolute()) for k in _FOLDERS if k in keys}


def _say(text: str) -> None:
    print("\n".join(map(printable, with_flags(text).splitlines())), flush=True)

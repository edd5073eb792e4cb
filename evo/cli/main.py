"""The command line's grammar. It imports nothing heavy, so that `--help` is quick."""

import argparse
import errno
import os
import pkgutil
import signal
import sys
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import TextIO

from evaluators.errors import InputError
from evo.core.errors import SearchFailed
from evo.core.importing import importing_for_good
from evo.strategies import STRATEGIES

_HANDLERS = {
    **{name: f"preparing:{name}" for name in ("init", "check", "schema")},
    **{name: f"searching:{name}" for name in ("run", "resume", "confirm")},
    **{name: f"steering:{name}" for name in ("add", "stop", "ask", "tell")},
    "set": "steering:set_",
    **{name: f"results:{name}" for name in ("status", "export", "report", "watch")},
    **{name: f"{name}:run" for name in ("fit", "shrink", "model", "predict")},
    "import": "import_table:run",
}
"""The module of this package, and its function, that carries out each command."""
_IMPORT_FORMATS = "nats, nb201, nb101, suite-zero, transnas-micro, transnas-macro or syne-tune"


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv`, or in the process's own arguments, and give its exit status."""
    if argv is None:
        _steady_the_outputs()
    try:
        try:
            args = _parse(argv)
            if argv is None:
                del sys.argv[1:]  # they are ours, and the evaluator's file may parse its own
            with importing_for_good() if argv is None else nullcontext():
                handler = pkgutil.resolve_name(f"evo.cli.{_HANDLERS[args.command]}")
            status: int = handler(args)
        finally:
            sys.stdout.flush()
    except (InputError, SearchFailed) as error:
        return _complain(str(error), 2 if isinstance(error, InputError) else error.exit_status)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:  # as in `evoladder export D | head`
        _silence(sys.stdout)
        return 128 + signal.SIGPIPE
    except OSError as error:
        _silence(sys.stdout)
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        place = error.filename or ("cannot write the output" if is_full else "the system says")
        return _complain(f"{place}: {error.strerror or error}", 3 if is_full else 1)
    return status


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = build_parser()
    args, rest = parser.parse_known_args(argv)
    if args.command == "tell" and not any(word.startswith("--") for word in rest):
        args.results += rest  # argparse takes -1e-05 and -inf for flags
    elif rest:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    return args


def _steady_the_outputs() -> None:
    """One that is closed takes everything, and one in a narrow encoding shows escapes."""
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, "w"))  # noqa: SIM115
        getattr(sys, name).reconfigure(errors="backslashreplace")


def _complain(message: str, status: int) -> int:
    try:
        print(f"evoladder: {message}", file=sys.stderr, flush=True)
    except OSError:
        _silence(sys.stderr)
    return status


def _silence(output: TextIO) -> None:
    """Or Python would try what is buffered again as it exits, and print a traceback."""
    with suppress(OSError):
        os.dup2(os.open(os.devnull, os.O_WRONLY), output.fileno())


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="evoladder",
        description="Evolutionary neural architecture search on a fidelity ladder.",
        epilog="Exit status: 0 done or out of time, 1 failed, 2 bad input, 3 disk full, 4 run "
        "directory gone, 5 too few file handles, 6 no usable GPU, 7 evaluator cancelled, "
        "128+N signal N.",
        allow_abbrev=False,
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND", dest="command")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)

    def command_on_a_run(name: str, summary: str) -> argparse.ArgumentParser:
        added = command(name, summary)
        added.add_argument("dir", type=Path, metavar="DIR", help="the run directory")
        return added

    _add_fit(command("fit", "make the best model of your data that the time allows"))
    _add_shrink(command("shrink", "make a trained model faster, and lose as little as can be"))

    init = command("init", "write a config and an evaluator to start from")
    init.add_argument(
        "folder", type=Path, nargs="?", default=Path(), metavar="FOLDER", help="default: this one"
    )

    check = command("check", "try your evaluator briefly, and say what breaks the contract")
    check.add_argument("config", type=Path, metavar="SEARCH.toml", help="the search's config")

    run = command("run", "run a search, or resume it if its directory holds it")
    run.add_argument(
        "config", type=Path, nargs="?", metavar="SEARCH.toml", help="default: a demo on digits"
    )
    run.add_argument("--dir", type=Path, help="the run directory (default: runs/<the file's stem>)")
    run.add_argument("--strategy", help=", ".join([*STRATEGIES, "or file.py:Class"]))
    run.add_argument("--seed", type=int, help="the search's seed")
    run.add_argument("--fresh", action="store_true", help="set the old run aside, and start anew")
    run.add_argument(
        "--warm-start",
        action="append",
        metavar="SOURCE",
        help="take advice from a run directory, a table or Optuna's studies; may be repeated",
    )
    _add_limits(run)

    _add_limits(command_on_a_run("resume", "carry on a search from its directory"))

    add = command_on_a_run("add", "queue a candidate of your own, also while the search runs")
    add.add_argument(
        "config", nargs="+", metavar="CONFIG", help="gene=value words, JSON or an architecture"
    )

    set_ = command_on_a_run("set", "change the limits or the workers, also while the search runs")
    meaning = "budget, time, workers, target or patience, as in budget=40; none removes a limit"
    set_.add_argument("settings", nargs="+", metavar="KEY=VALUE", help=meaning)

    stop = command_on_a_run("stop", "stop a running search as Ctrl-C does, or one of its jobs")
    stop.add_argument("--job", type=int, metavar="N", help="give up only this job, for good")

    _add_ask(command_on_a_run("ask", "print the next job as JSON, for you to run"))
    _add_tell(command_on_a_run("tell", "give the result of a job from ask"))

    status = command_on_a_run("status", "say where a search stands")
    status.add_argument("--json", action="store_true", help="for programs")

    export = command_on_a_run("export", "print one record for each training attempt")
    formats = ("csv", "json", "optuna")
    export.add_argument("--format", choices=formats, default="csv", help="default: csv")
    export.add_argument("--out", type=Path, metavar="FILE", help="a new file; optuna needs one")
    export.add_argument("--front", action="store_true", help="only the front's last trainings")

    report = command("report", "write an HTML report of one search, or compare several")
    report.add_argument("dirs", type=Path, nargs="+", metavar="DIR", help="run directories")
    report.add_argument(
        "--out",
        type=Path,
        default=Path("report.html"),
        metavar="FILE.html",
        help="default: report.html",
    )
    report.add_argument("--samples", action="store_true", help="show the worst mistakes' inputs")

    watch = command("watch", "serve the report live, with controls to steer the search")
    watch.add_argument("dirs", type=Path, nargs="+", metavar="DIR", help="run directories")
    watch.add_argument("--port", type=int, default=0, metavar="N", help="default: any free one")
    watch.add_argument("--samples", action="store_true", help="show the worst mistakes' inputs")

    confirm = command_on_a_run("confirm", "retrain the best candidates with fresh seeds")
    confirm.add_argument("--top", type=int, help="how many (default: 3, or all of a front)")
    confirm.add_argument("--seeds", type=int, default=5, help="how many seeds each (default: 5)")
    _add_keep_results(confirm)

    model = command_on_a_run("model", "export the best network, for use without evoladder")
    model.add_argument("--out", type=Path, required=True, metavar="FOLDER", help="for the model")
    model.add_argument("--epochs", type=int, help="first retrain this long, on all training data")
    model.add_argument("--onnx", action="store_true", help="also write ONNX")
    which = model.add_mutually_exclusive_group()
    which.add_argument("--candidate", metavar="KEY", help="this one, by its key or its number")
    which.add_argument(
        "--where", action="append", default=[], metavar="LIMIT", help='such as "latency_ms<=5"'
    )

    predict = command("predict", "run an exported model on files, and print CSV")
    predict.add_argument("model", type=Path, metavar="MODEL_DIR", help="written by fit or model")
    predict.add_argument("files", type=Path, nargs="+", metavar="FILE", help="or a folder of them")
    predict.add_argument(
        "--probabilities", action="store_true", help="also print each class's probability"
    )

    _add_import(command("import", "turn an official benchmark file into a table"))

    schema = command("schema", "print the config file's JSON Schema, for editors")
    schema.add_argument("--markdown", action="store_true", help="print it as reference tables")
    return parser


def _add_fit(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", metavar="DATA", help="a folder, an .npz file, a CSV, a name or data.py:function")
    add("--out", type=Path, required=True, metavar="FOLDER", help="for the model")
    add("--time", default="10m", help="until the model is written (default: 10m)")
    add("--max-latency", metavar="TIME", help="for one input, such as 5ms")
    add("--max-params", metavar="N", help="such as 100k")
    add("--metric", help="to choose by, such as macro_f1 (default: by the data)")
    add("--onnx", action="store_true", help="also write ONNX")
    add("--dir", type=Path, help="the run directory (default: runs/<the name of --out>)")
    add("--fresh", action="store_true", help="set the old run aside, and start anew")
    add("--seed", type=int, default=0, help="the search's seed")
    add("--devices", help="the GPU to use, such as 2; or cpu")
    add("--from-scratch", action="store_true", help="use no pretrained weights")
    add("--backbones", metavar="NAMES", help="timm's, with commas, in place of the usual ones")
    add("--weights", metavar="FOLDER", help="of backbones, in place of the hub")
    _add_data_keys(parser)


def _add_shrink(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a folder from Hugging Face or fit, or model.py:function")
    add("data", metavar="DATA", help="what fit takes, a CSV of texts, or data.py:function")
    add("--out", type=Path, required=True, metavar="FOLDER", help="for the model")
    add("--speedup", type=float, metavar="TIMES", help="such as 3; with no limit, a whole front")
    add("--max-latency", metavar="TIME", help="for one batch, such as 5ms")
    add("--max-params", metavar="N", help="such as 1m")
    add("--time", default="10m", help="until the model is written (default: 10m)")
    add("--test-data", metavar="DATA", help="texts or batches that the original never saw")
    add("--runtime", choices=("torch", "cuda", "onnx"), default="torch", help="to time it in")
    add("--batch-size", type=int, default=1, metavar="N", help="to time it on (default: 1)")
    add("--no-int8", dest="int8", action="store_false", help="keep float32 in ONNX Runtime")
    add("--onnx", action="store_true", help="also write ONNX")
    add(
        "--metric", metavar="FUNCTION", help="metric(outputs, labels) to choose by, as file.py:name"
    )
    add("--loss", metavar="FUNCTION", help="loss(outputs, labels) to train on too")
    add("--step", metavar="FUNCTION", help="step(model, batch), which returns the whole loss")
    add("--dir", type=Path, help="the run directory (default: runs/<the name of --out>)")
    add("--fresh", action="store_true", help="set the old run aside, and start anew")
    add("--seed", type=int, default=0, help="the search's seed")
    add("--workers", type=int, help="processes to search with (default: one a GPU, or this one)")
    add("--devices", help="the GPUs to use, such as 0,2; or cpu")
    _add_data_keys(parser)


def _add_data_keys(parser: argparse.ArgumentParser) -> None:
    keys = parser.add_argument_group("keys of [evaluator], as in a config; repeat one for a list")
    add = keys.add_argument
    add("--task", choices=("classes", "labels", "regression"), help="default: by the data")
    add("--inputs", choices=("images", "signals"), help="default: by the data")
    add("--labels", action="append", metavar="FILE.csv", help="labels the files in the folder DATA")
    add("--target", action="extend", nargs="+", metavar="COLUMN", help="what to learn of the CSV")
    group = keys.add_mutually_exclusive_group().add_argument
    group("--groups", help="samples of one group stay on one side of the split")
    group("--no-groups", dest="groups", action="store_const", const=False, help="there are none")
    add("--test", type=float, metavar="SHARE", help="to hold out, if the data has no test set")
    add("--validation", type=float, metavar="SHARE", help="to hold out and choose by")
    add("--resplit", action="store_true", default=None, help="pool the parts, and split anew")
    add("--split-seed", type=int, metavar="N", help="seeds the splits and the subset")
    add("--subset", type=int, metavar="N", help="search on this many (default: by the time)")
    add("--validation-subset", type=int, metavar="N", help="likewise, of the data's own set")
    add("--image-size", type=int, action="append", metavar="N", help="a side; or height, width")
    add("--bit-depth", type=int, choices=(8, 16), help="the bits kept of a 16-bit picture")
    add("--pages", choices=("first", "channels"), help="of a picture with several")
    add("--length", type=int, help="signals are cut or padded to this")
    add("--ignore-classes", action="append", metavar="NAME", help="leave these out")
    add("--conflicts", choices=("drop", "keep"), help="copies whose labels differ")
    add("--accept", action="append", metavar="WORD", help="what a refusal took for a mistake")
    add("--skip-unreadable", action="store_true", default=None, help="leave out broken files")
    add("--data-dir", metavar="FOLDER", help="for caches (default: ~/.cache/evoladder)")


def _add_limits(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--budget", type=float, help="the total cost, in full trainings")
    parser.add_argument("--time", help="how long this invocation may run, such as 8h")
    parser.add_argument("--workers", type=int, help="jobs at a time")
    parser.add_argument("--devices", help="the GPUs to use, such as 0,2; or cpu")
    _add_keep_results(parser)


def _add_keep_results(parser: argparse.ArgumentParser) -> None:
    meaning = "the code or data has changed, but earlier results still hold"
    parser.add_argument("--keep-results", action="store_true", help=meaning)


def _add_ask(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--config", type=Path, metavar="SEARCH.toml", help="needed the first time")
    parser.add_argument("--budget", type=float, help="the total cost, in full trainings")
    parser.add_argument("--restart", action="store_true", help="take back every job that is out")
    _add_keep_results(parser)


def _add_tell(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("job", metavar="JOB", help="as ask printed it")
    parser.add_argument(
        "results", nargs="*", metavar="RESULT", help="0.31, loss=0.31, loss@EPOCH=0.31 or JSON"
    )
    parser.add_argument("--converged", action="store_true", help="it counts as a full training")
    parser.add_argument("--saved-at", type=int, metavar="EPOCH", help="of save_to (default: last)")
    parser.add_argument("--error", metavar="TEXT", help="the candidate failed")
    parser.add_argument("--lost", action="store_true", help="it was not run: offer it again")


def _add_import(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("format", metavar="FORMAT", help=_IMPORT_FORMATS)
    parser.add_argument(
        "source", type=Path, metavar="SOURCE", help="the benchmark's own file or folder"
    )
    parser.add_argument(
        "--out", type=Path, required=True, metavar="TABLE", help="the table to write"
    )
    parser.add_argument("--dataset", help="the data set or task")
    parser.add_argument("--schedule", help="the training schedule's epochs, or 'final'")
    parser.add_argument("--seed", type=int, help="one seed's runs (default: the mean)")
    parser.add_argument("--join", type=Path, metavar="TABLE", help="add this table's columns")
    parser.add_argument("--overwrite", action="store_true", help="replace --out if it exists")

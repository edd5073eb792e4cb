"""`evo.shrink` beside its rivals, by the test accuracy that each loses at one speed-up.

A trace has one step: the points lost, at the speed-up that was timed afresh. Start two commands
with other `--tasks` to use two cores.
"""

import importlib.util
import random
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from statistics import mean
from unittest import mock

import torch

import evo
from benchmarks import markdown
from benchmarks.runs import Run, Suite, Trace, Traces, methods_in, scratch_folder, tasks_in
from benchmarks.shrink import jobs, rivals
from evaluators.architectures.cut import Cut
from evaluators.trainer.training.hardware import keep_freed_memory
from evo.spaces.builtin.cuts import Cuts

SECONDS = 180


class Shrink(Suite):
    set_aside = ("trash-2.5", "trash-5", "groceries-2", "groceries-4", "clinc150-4", "clinc150-8")
    tasks = (*set_aside, "banking77-6", "cifar-4")
    methods = ("shrink", "uniform")
    peers = tuple(rivals.RIVALS)
    seeds = range(2)
    is_timed = True

    def files(self, task: str) -> Sequence[Path]:
        return [self.options.data / jobs.JOBS[task.rpartition("-")[0]][1]]

    def missing_library(self, run: Run) -> str | None:
        is_missing = run.method == "torch-pruning" and not importlib.util.find_spec("torch_pruning")
        return "torch-pruning" if is_missing else None

    def search(self, run: Run) -> Trace:
        name, _, aim = run.task.rpartition("-")
        job, began = jobs.load(name, self.options.data), time.monotonic()
        torch.set_num_threads(1)
        keep_freed_memory()
        torch.manual_seed(run.seed)
        random.seed(run.seed)
        if run.method in self.peers:
            model, note = rivals.shrink(run.method, job, float(aim), SECONDS)
        else:
            model, note = _ours(job, float(aim), run)
        seconds, original = time.monotonic() - began, jobs.original_accuracy(name, job)
        speedup = rivals.speedup(job.model, model, jobs.usual_sample(job), 15)
        lost = original - jobs.accuracy(model, job.test)
        return Trace([speedup], [lost], seconds, note=f"from {original:.1f}%: {note}")

    def report(self, traces: Traces) -> Iterator[str]:
        def lost(method: str, task: str) -> float:
            return mean(trace.values[0] for trace in traces[method, task].values())

        def cell(method: str, task: str) -> str:
            if not (runs := traces.get((method, task), {}).values()):
                return ""
            return f"{lost(method, task):.1f} at {min(r.costs[0] for r in runs):.2f}× ({len(runs)})"

        methods, tasks = methods_in(traces), tasks_in(traces)
        yield "Points of test accuracy that are lost, at the speed-up that was timed (seeds):"
        yield markdown.table(
            ["job", *methods], [[t, *(cell(m, t) for m in methods)] for t in tasks]
        )
        ours = [task for task in tasks if ("shrink", task) in traces and task in self.set_aside]
        for title, others in (("the best rival", self.peers), ("our uniform cut", ["uniform"])):
            known = {t: [lost(m, t) for m in others if (m, t) in traces] for t in ours}
            if both := [task for task in ours if known[task]]:
                own, theirs = (
                    mean(lost("shrink", t) for t in both),
                    mean(min(known[t]) for t in both),
                )
                yield f"Over {len(both)} jobs we lose {own:.2f} points, and {title} {theirs:.2f}."
        if ours:
            seconds = [trace.seconds for task in ours for trace in traces["shrink", task].values()]
            yield f"Its calls took {min(seconds):.0f} to {max(seconds):.0f} s, of {SECONDS}."


def _ours(job: jobs.Job, aim: float, run: Run) -> tuple[torch.nn.Module, str]:
    with scratch_folder() as folder, ExitStack() as stack:
        if run.method == "uniform":
            for target, stand_in in _WITHOUT_A_SEARCH.items():
                stack.enter_context(mock.patch(target, stand_in))
        result = evo.shrink(job.model, job.train, aim, time=SECONDS, dir=folder, seed=run.seed)
        return result.model, result.cut


def _uniform_again(family: Cuts, cut: Cut) -> Cut | None:
    def distance(other: Cut) -> tuple[bool, int]:
        return other.size != cut.size, sum(
            abs(a - b) for a, b in zip(other.widths, cut.widths, strict=True)
        )

    return min(family.uniform(), key=distance, default=None)


_WITHOUT_A_SEARCH = {
    "evo.shrinking.preparing._SEARCHING": 1e-3,
    "evo.shrinking.searching.winners": lambda workshop, *_: {
        Cut.parse(workshop.plan.uniform): None
    },
    "evo.spaces.builtin.cuts.Cuts.on_the_limit": _uniform_again,
}
"""With these, the best uniform cut gets all the time, and stays uniform as it is timed."""

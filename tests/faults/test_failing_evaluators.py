"""Evaluators that raise, lie, hang, leak and die."""

import sys

import pytest
from harness import write_curves_table

from evaluators.job import as_number
from evo.backends import logs


def test_each_bad_result_fails_its_own_job_with_a_message_that_names_the_cause(project):
    code = """
        import numpy as np
        def train(job):
            case = job.config["case"]
            if case == "raises":
                return 1 / 0
            if case == "exits":
                sys.exit(3)
            if case == "memory":
                return bytearray(1 << 60)
            if case == "misspelt":
                return job.report(2, lose=1.0)
            if case == "early":
                return job.report(1, loss=1.0)
            if case == "zero-based":
                return job.report(0, loss=1.0)
            if case == "saves first":
                with job.save():
                    return
            if case == "silent":
                return None
            odd = {"nan": np.nan, "inf": np.inf, "none": None, "text": "0.5", "array": np.ones(2)}
            job.report(2, loss=odd.get(case, np.float32(0.5)), grad_norm=np.inf)
    """
    causes = {
        "raises": 'train.py", line 8, in train\n    return 1 / 0',
        "exits": "SystemExit: 3",
        "memory": "MemoryError",
        "misspelt": "'loss' was not reported for epoch 2, only ['lose']",
        "early": "returned after epoch 1",
        "zero-based": "this job is epochs 1 to 2",
        "saves first": "call job.report() first",
        "silent": "reported nothing",
        "nan": "loss is nan",
        "inf": "loss is inf",
        "none": "not None",
        "text": "not '0.5'",
        "array": "must be one number",
    }
    genes = f"case = {{ choices = {[*causes, 'sound']} }}"
    project.write(code, genes=genes, epochs=2, budget=99, max_failures=99).run()
    errors = {r["config"]["case"]: r["error"] for r in project.trainings("failed")}
    assert len(project.trainings()) == len(causes) + 1
    for case, cause in causes.items():
        assert cause in errors[case]
    assert project.status().best.value == 0.5


def test_a_tensor_is_a_number():
    import torch

    assert as_number("loss", torch.tensor([0.5], requires_grad=True) * 2) == 1.0


def test_when_every_job_fails_it_stops_and_retries_those_candidates_once_mended(project):
    project.write("def train(job): raise KeyError('no such layer')", budget=20)
    message = project.run(status=1).stderr
    assert "(8 in a row)" in message
    assert "KeyError: 'no such layer'" in message
    assert project.status().state == "failed"
    failed = {r["key"] for r in project.trainings("failed")}
    project.write("def train(job): return job.config['x']", budget=20).run()
    assert len(failed) == 8
    assert failed < {r["key"] for r in project.trainings("done")}
    assert len(project.trainings("done")) == project.status().spent == 20


def test_a_small_budget_of_failures_is_a_failed_search_that_can_be_mended(project):
    project.write("def train(job): raise KeyError('typo')", budget=2, strategy="ladder")
    assert "KeyError" in project.run(status=1).stderr
    project.write("def train(job): return 1", budget=2, strategy="ladder").run()
    assert len(project.trainings("done")) == 2


def test_a_timeout_frees_the_slot_of_a_job_hung_in_c(project):
    code = """
        import ctypes
        def train(job):
            if job.config["case"] == "hangs":
                print("entering the solver")
                ctypes.PyDLL(None).sleep(600)
            return 1
    """
    project.write(code, genes='case = { choices = ["hangs", "a", "b"] }', budget=9, timeout=3).run()
    (hung,) = project.trainings("failed")
    assert hung["cause"] == "timeout"
    assert "entering the solver" in hung["error"]
    assert len(project.trainings("done")) == 2
    assert not project.survivors()


def test_a_death_is_retried_and_then_blamed_with_the_tail_of_the_log(project):
    code = """
        def train(job):
            first_time = not Path(job.config["case"]).exists()
            Path(job.config["case"]).touch()
            if job.config["case"] == "always" or first_time:
                subprocess.Popen(["sleep", "600"], start_new_session=True)
                os.write(2, b"about to crash\\n")
                os.kill(os.getpid(), signal.SIGSEGV)
            return 1
    """
    project.write(code, genes='case = { choices = ["once", "always"] }', budget=9, retries=1).run()
    courses = {"once": [], "always": []}
    for record in project.trainings():
        courses[record["config"]["case"]].append(record["status"])
    assert courses == {"once": ["interrupted", "done"], "always": ["interrupted", "failed"]}
    (failed,) = project.trainings("failed")
    assert "SIGSEGV" in failed["error"]
    assert "about to crash" in failed["error"]
    assert not project.survivors()


@pytest.mark.parametrize(
    ("setting", "workers_used"),
    [({}, 1), ({"recycle_jobs": 2}, 3), ({"recycle_memory": "250MB"}, 2)],
)
def test_workers_keep_their_state_until_they_are_recycled(project, setting, workers_used):
    code = """
        leak = []
        def train(job):
            leak.append(b"x" * 80_000_000)
            job.report(1, loss=1, pid=os.getpid())
    """
    project.write(code, budget=6, **setting).run()
    assert len({r["pid"] for r in project.trainings("done")}) == workers_used


def test_output_cannot_corrupt_the_channel_and_its_log_is_bounded(project):
    code = """
        def train(job):
            for _ in range(200):
                os.write(1, os.urandom(50_000))
            assert sys.stdin.read() == ""
            print("the end")
            return 1
    """
    project.write(code, budget=2).run()
    assert len(project.trainings("done")) == 2
    files = sorted(project.directory.logs.iterdir(), reverse=True)
    assert sum(path.stat().st_size for path in files) < 2.1 * logs.MOST_BYTES
    assert b"".join(path.read_bytes() for path in files).endswith(b"the end\n")


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_an_evaluator_may_start_its_own_processes_and_event_loop(project, method):
    code = f"""
        import asyncio, multiprocessing
        def square(x):
            return x * x
        def train(job):
            asyncio.run(asyncio.sleep(0))
            with multiprocessing.get_context("{method}").Pool(2) as pool:
                return sum(pool.map(square, [1, 2, 3]))
    """
    project.write(code, budget=1).run()
    assert project.status().best.value == 14


def test_a_forked_child_cannot_miss_a_sigterm_sent_at_once(project):
    code = """
        def train(job):
            missed = 0
            for _ in range(20):
                if not (child := os.fork()):
                    time.sleep(0.5)
                    os._exit(0)
                os.kill(child, signal.SIGTERM)  # as a pool does when it closes
                missed += os.WIFEXITED(os.waitpid(child, 0)[1])
            return missed
    """
    project.write(code, budget=1).run()
    assert project.status().best.value == 0


def test_proxies_that_fail_or_mislead_do_not_stop_the_search(project):
    code = """
        def scores(job):
            x = job.config["x"]
            if x > 0.8:
                raise ValueError("no scores")
            return {"huge": 1e61 * x, "nan": float("nan"), "constant": 1, "none": None}
        def train(job):
            return 1.0
    """
    evaluator = 'function = "train.py:train"\nproxies = "train.py:scores"'
    done = project.write(code, evaluator=evaluator, strategy="ladder", budget=30).run()
    assert len(project.trainings("done")) == 30
    assert project.query("SELECT DISTINCT name FROM proxies ORDER BY 1") == [
        ("constant",),
        ("huge",),
    ]
    assert done.stderr.count("ValueError: no scores") == 1


@pytest.mark.parametrize("kind", ["table", "trainer"])
def test_the_schedulers_process_never_imports_torch(project, kind):
    write_curves_table(project.folder / "table.csv")
    project.write(genes="", evaluator='table = "table.csv"', strategy="ladder", budget=40)
    arguments = ["search.toml"] if kind == "table" else ["--budget", "0.5", "--workers", "1"]
    watched = (
        "import sys; from evo.cli.main import main; status = main(sys.argv[2:]);"
        "assert 'torch' not in sys.modules; sys.exit(status)"
    )
    project.command("run", *arguments, "--dir", "run", prefix=[sys.executable, "-c", watched])
    assert project.status().best

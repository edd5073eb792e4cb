"""What counts as a change to an evaluator, and what does not."""

import json
import os
import re
import subprocess
import sys
import textwrap
import time
from functools import partial
from pathlib import Path
from types import ModuleType

import numpy as np
import pandas as pd
import pytest

from evaluators.fingerprint import digest_of, files, fingerprint
from evaluators.fingerprint.record import Part

PROGRAM = """
    import argparse, dataclasses, datetime, functools, logging, os, random, socket, tempfile
    import threading, time, uuid
    from pathlib import Path
    import numpy as np

    began, ticks, guard = time.time(), time.perf_counter(), threading.Lock()
    log, noise, here = logging.getLogger("mine"), np.random.default_rng(), Path.cwd()
    names, calls, cache, count = {"a", "b", "c", "d"}, [], {}, 0
    stamp = f"{datetime.datetime.now():%f}-{uuid.uuid4().hex}"
    scratch = tempfile.TemporaryDirectory()
    tag, pid, labels = "run-" + stamp, os.getpid(), list(set("abcdefgh"))
    job_id = os.environ.get("SLURM_JOB_ID", "0")
    args = argparse.Namespace(offset=5, budget=10, workers=2, out="out/first", seed=random.random())
    settings = {"depth": 2, "budget": 10, "started": time.time_ns(), "hits": 0}
    cutoff = datetime.date(2020, 1, 1)
    x = np.arange(1000.0)
    shuffled = x[np.random.permutation(1000)]
    halve, double = (lambda v: v / 2), (lambda v: v * 2)

    @dataclasses.dataclass
    class Scale:
        factor: float

        def __post_init__(self):
            self.made, self.uses = uuid.uuid4().int, 0

        def apply(self, value):
            self.uses += 1
            return self.factor * value + 0 * self.made

    scale = Scale(3.0)

    @functools.cache
    def helper(power=2):
        return x.sum() ** power

    def plot():
        return "unused"

    def train(job):
        "It is documented."
        global count
        count += 1
        settings["hits"] += 1
        calls.append(job in {"p", "q", "r"})
        cache[job] = (began, ticks, guard, log, noise, here / "out", names, settings["depth"])
        cache[job] += (tag, pid, labels, job_id, scratch.name, cutoff, shuffled, args.seed)
        cache[job] += (args.workers, os.path.isdir(args.out))
        if job and (count > 3 or calls):
            return scale.apply(helper()) + args.offset + halve(0.25)
"""


@pytest.fixture(autouse=True)
def in_its_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())


def loaded(text):
    Path("tune.py").write_text(textwrap.dedent(text))
    names = {"__name__": "__main__", "__file__": os.path.abspath("tune.py"), "__spec__": None}
    exec(compile(Path("tune.py").read_text(), names["__file__"], "exec"), names)
    return names


def of_program(text, calls=0):
    names = loaded(text)
    for _ in range(calls):
        names["train"]("job")
    with names["scratch"]:
        return fingerprint({"function": names["train"]})


def changes(old, new):
    return {name.removeprefix("the code of ") for name in new.changes_since(old.parts)}


@pytest.mark.parametrize(
    ("old", "new", "changed"),
    [
        ("0.25", "0.5", {"train"}),
        ("x.sum()", "x.mean()", {"helper"}),
        ("v / 2", "v / 3", {"<lambda>"}),
        ("power=2", "power=3", {"helper", "power"}),
        ("np.arange(1000.0)", "np.arange(1000.0); x[617] = 0", {"x"}),
        ("permutation(1000)", "permutation(10)", {"what sets shuffled"}),
        ("offset=5", "offset=6", {"args.offset"}),
        ('"depth": 2', '"depth": 3', {"settings['depth']"}),
        ("2020, 1, 1", "2021, 1, 1", {"cutoff"}),
        ("Scale(3.0)", "Scale(4.0)", {"scale.factor"}),
        ("self.factor * value", "self.factor + value", {"Scale.apply"}),
        ("budget=10, workers=2", "budget=20, workers=8", set()),
        ('"budget": 10', '"budget": 20', set()),
        ("out/first", "out/second", set()),
        ('"It is documented."', "# A comment.\n\n", set()),
        ("job and (count > 3 or calls)", "(job\n\t and (count > 3 or calls))".expandtabs(), set()),
        ("def train(job)", "def train(job: str) -> float", set()),
        ('"unused"', '"edited"', set()),
        ("v * 2", "v * 3", set()),
    ],
)
def test_just_what_the_evaluator_uses_counts(old, new, changed):
    assert old in PROGRAM
    assert changes(of_program(PROGRAM), of_program(PROGRAM.replace(old, new))) == changed


@pytest.mark.parametrize(
    ("name", "old", "new", "counts"),
    [
        ("BATCH_SIZE_PER_GPU", 32, 64, True),
        ("WORKERS_PER_GPU", 2, 4, False),
        ("NUM_GPUS", 1, 2, False),
        ("PAD_TOKEN", "[PAD]", "<pad>", True),
        ("HF_TOKEN", "k3Xw9qLp", "Zr8mV2aa", False),
    ],
)
def test_a_setting_counts_though_its_name_is_like_a_devices_or_a_secrets(name, old, new, counts):
    def of(value):
        names = loaded(f"{name} = {value!r}\ndef train(job): return {name}")
        return fingerprint({"function": names["train"]})

    assert changes(of(old), of(new)) == ({name} if counts else set())


@pytest.mark.parametrize(
    ("name", "counts"),
    [("MASTER_SEED", True), ("SOFTMAX_TEMP", True), ("MASTER_ADDR", False), ("TEMP", False)],
)
def test_the_environment_counts_unless_it_describes_the_machine(monkeypatch, name, counts):
    def of(value):
        monkeypatch.setenv(name, value)
        names = loaded(f"import os\ndef train(job): return os.environ[{name!r}]")
        return fingerprint({"function": names["train"]})

    assert changes(of("1"), of("2")) == ({f"${name}"} if counts else set())


def of_script(monkeypatch, text):
    """Take the fingerprint of `train`, which `main` may hand to `search` while it runs."""
    monkeypatch.setitem(sys.modules, "__main__", script := ModuleType("__main__"))
    taken = []
    names = vars(script)
    names |= {"__file__": os.path.abspath("tune.py"), "__builtins__": __builtins__}
    names["search"] = lambda train: taken.append(fingerprint({"function": train}))
    Path("tune.py").write_text(f"import functools, glob, os\nimport numpy as np\n{text}")
    exec(compile(Path("tune.py").read_text(), names["__file__"], "exec"), names)
    return taken[0]


@pytest.mark.parametrize(
    "text",
    [
        "def main(noise):\n x = np.random.rand(9) * noise\n search(lambda job: x)\nmain(7)",
        "def make():\n n = 7\n x = np.random.rand(n)\n return lambda job: x\nsearch(make())",
        "def train(job, x): return x\n"
        "def main():\n x = np.random.rand(7)\n search(functools.partial(train, x=x))\nmain()",
        "import pandas\nrows = pandas.Series(range(70)).sample(frac=1)\nsearch(lambda job: rows)",
        "words = set('abcdefg7')\nindex = {word: n for n, word in enumerate(words)}\n"
        "search(lambda job: index)",
        "def fit(time): return time\ngiven = {'time': 7}\nsearch(lambda job: fit(**given))",
    ],
)
def test_what_a_value_is_made_from_counts_and_its_chance_does_not(monkeypatch, text):
    first = of_script(monkeypatch, text)
    assert not changes(first, of_script(monkeypatch, text))
    assert changes(first, of_script(monkeypatch, text.replace("7", "8")))


@pytest.mark.parametrize(
    ("reading", "paths"),
    [
        ("[open(file) for file in glob.glob('data/*.txt')]", {"data"}),
        ("open(f'data/fold{job}.txt')", {"data/fold0.txt", "data/fold1.txt"}),
        ("open('data/fold%d.txt' % job)", {"data/fold0.txt", "data/fold1.txt"}),
        ("open('data/fold{}.txt'.format(job))", {"data/fold0.txt", "data/fold1.txt"}),
        ("open(f'data/fold{job}.txt', 'w')", set()),
        ("print(f'data/fold{job}.txt')", set()),
        ("open(os.path.join(DATA, 'fold0.txt'))", {"data/fold0.txt"}),
        ("open(os.path.join(DATA, job))", {"data"}),
    ],
)
def test_just_the_data_that_a_path_may_lead_to_counts(monkeypatch, reading, paths):
    Path("data").mkdir()
    for name in ("fold0.txt", "fold1.txt", "summary.csv"):
        Path("data", name).touch()
    taken = of_script(monkeypatch, f"DATA = 'data'\nsearch(lambda job: {reading})")
    assert {place.path for place in taken.places.values()} == paths


@pytest.mark.parametrize(
    ("command", "text", "used"),
    [
        ("python -m pkg.models.net", "from ..base import B", "pkg/base.py"),
        ("python pkg/models/net.py", "sys.path.insert(0, ROOT / 'lib'); import u", "lib/u.py"),
        ("python pkg/models/net.py", "import_module('pkg.' + name)", "pkg/base.py"),
        ("python pkg/models/net.py", "import_module(f'pkg.{name}')", "pkg/base.py"),
        ("sh run.sh", "", "lib/u.py"),
    ],
)
def test_a_command_counts_with_the_code_that_it_reaches(command, text, used):
    written = {"pkg/models/net.py": text, "run.sh": "cd lib\npython u.py"}
    for name, content in (written | {"pkg/base.py": "", "lib/u.py": ""}).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(content)
    assert set(fingerprint({"command": command.split()}).scripts) - written.keys() == {used}


def test_a_loop_that_tells_may_print_how_long_it_runs():
    def of(rounds, target):
        text = f"""
            from pathlib import Path
            from evaluators.fingerprint.program import calling_program
            rounds, target = {rounds}, {target}
            taken = calling_program(Path())()
            for n in range(rounds * 0):
                study.tell(n, n - target)
                print(f"{{n}} of {{rounds}}")
        """
        return loaded(text)["taken"]

    assert changes(of(3, 0.5), of(6, 0.7)) == {"target"}


@pytest.mark.parametrize(
    "making",
    [
        "train = Trainer(secrets.token_hex(4), 1)",
        "train = Fields(name=f'{time.time_ns()}', rate=1).train",
        "train = closed(random.randrange(10**9), 1)",
        "train = functools.partial(plain, str(os.getpid()) + secrets.token_hex(4), 1)",
        "train = Trainer(*[str(uuid.uuid4()), 1])",
        "train = Trainer(*[datetime.datetime.now().isoformat(), 1])",
        "train = functools.partial(merged, {'rate': 1})",
    ],
)
def test_a_name_of_the_moment_is_no_change_however_it_is_passed_and_hides_none(making, monkeypatch):
    def of(rate):
        text = """
            import dataclasses, datetime, functools, os, random, secrets, time, uuid

            class Trainer:
                def __init__(self, name, rate):
                    self.name, self.rate = name, rate
                def __call__(self, job):
                    return self.name, self.rate

            @dataclasses.dataclass
            class Fields:
                name: str
                rate: int
                def train(self, job):
                    return self.name, self.rate

            def closed(name, rate):
                return lambda job: (name, rate)

            def plain(name, rate, job):
                return name, rate

            def merged(defaults, job):
                defaults.update(job.config)
        """
        names = loaded(textwrap.dedent(text) + re.sub(r"1(?=[])}])", rate, making))
        monkeypatch.setitem(sys.modules, "__main__", script := ModuleType("__main__"))
        vars(script).update(names)
        return fingerprint({"function": names["train"]})

    assert not changes(of("1"), of("1"))
    assert changes(of("1"), of("2"))


def test_a_module_counts_with_its_seed_and_the_defaults_of_its_models():
    text = """
        import random, time, pydantic
        SEED, BUDGET = 1, 10
        random.seed(SEED)

        class Config(pydantic.BaseModel):
            rate: float = 0.5
            time: str = "8h"

        def train(job):
            return Config().rate, time.time()
    """

    def of(old="", new=""):
        Path("seeded.py").write_text(textwrap.dedent(text).replace(old, new))
        return fingerprint({"function": "seeded.py:train"})

    first = of()
    assert changes(first, of("= 1,", "= 2,")) == {"SEED"}
    assert changes(first, of("0.5", "0.6")) == {"Config.rate"}
    assert not changes(first, of("10", "20")) and not changes(first, of("8h", "9h"))


def test_its_counters_and_caches_do_not_count():
    assert not changes(of_program(PROGRAM), of_program(PROGRAM, calls=2))


def test_a_clock_counts_by_where_it_came_from_and_not_by_how_recent_it_is(monkeypatch):
    now = time.time()
    typed = [PROGRAM.replace("time.time()", repr(now - ago)) for ago in (80_000.5, 70_000.5)]
    assert changes(*map(of_program, typed)) == {"began"}
    first = of_program(PROGRAM)
    with monkeypatch.context() as a_week_ago:
        a_week_ago.setattr(time, "time", lambda: now - 7 * 86_400)
        names = loaded(PROGRAM)
    with names["scratch"]:
        assert not changes(first, fingerprint({"function": names["train"]}))


def test_it_is_the_same_in_another_process_folder_and_batch_job(tmp_path):
    show = (
        "import json; from evaluators.fingerprint import fingerprint;"
        "print(json.dumps(vars(fingerprint({'f': 'train.py:train'}).parts['f'])))"
    )
    found = []
    for seed in "12":
        (tmp_path / seed).mkdir()
        (tmp_path / seed / "train.py").write_text(textwrap.dedent(PROGRAM))
        environment = os.environ | {"PYTHONHASHSEED": seed, "SLURM_JOB_ID": seed}
        command = [sys.executable, "-c", show]
        found.append(
            json.loads(subprocess.check_output(command, cwd=tmp_path / seed, env=environment))
        )
    assert found[0] == found[1]
    assert {"train", "helper"} <= found[0]["code"].keys()


def test_another_python_is_no_change_and_hides_none():
    part = of_program(PROGRAM).parts["function"]
    other = Part(part.code, dict.fromkeys(part.compiled, "other"), part.values, "cpython-399")
    assert not part.changes_since(other)
    edited = of_program(PROGRAM.replace("0.25", "0.5")).parts["function"]
    assert edited.changes_since(other) == ["the code of train"]


def test_a_function_without_source_counts_by_its_compiled_code():
    def of(text):
        exec(text, names := {})
        return fingerprint({"function": names["f"]})

    first = of("def f(job): return g(job, lr=1)")
    assert not changes(first, of("def f(job):\n  'Doc.'\n  return g(\n job, lr=1)"))
    assert changes(first, of("def f(job): return g(job, decay=1)")) == {"f"}


def test_a_setting_from_the_environment_counts_but_not_the_place_or_a_secret(monkeypatch):
    def train(job):
        return map(os.getenv, ("SPLIT", "LORA_RANK", "MAX_TOKENS", "SLURM_JOB_ID", "API_TOKEN"))

    before = fingerprint({"function": train})
    for name in ("SPLIT", "LORA_RANK", "MAX_TOKENS", "SLURM_JOB_ID", "API_TOKEN"):
        monkeypatch.setenv(name, "new")
    after = fingerprint({"function": train})
    assert changes(before, after) == {"$SPLIT", "$LORA_RANK", "$MAX_TOKENS"}


def closure(data):
    return lambda job: data


def with_arguments(job, *args, **keywords):
    return args, keywords


class Holder:
    def __init__(self, data):
        self.data = data

    def __call__(self, job):
        return self.data


@pytest.mark.parametrize(
    "wrap",
    [
        closure,
        Holder,
        lambda data: Holder(data).__call__,
        lambda data: partial(with_arguments, data),
        lambda data: partial(with_arguments, data=data),
    ],
)
@pytest.mark.parametrize(
    "make",
    [
        lambda n: n,
        lambda n: [0] * n,
        lambda n: [0] * 30_000 + [n] + [0] * 30_000,
        lambda n: f"split{n}",
        lambda n: {"x": (np.ones(3), np.full((2, 2), n).T)},
        lambda n: pd.DataFrame({"a": [1.5, 2.5], "b": ["u", f"v{n}"]}),
        lambda n: (np.sin, np.cos)[n],
        lambda n: (min, max)[n],
    ],
)
def test_bound_data_counts_however_it_is_bound(wrap, make):
    first, again, other = (fingerprint({"function": wrap(make(n))}) for n in (0, 0, 1))
    assert first == again
    assert changes(first, other)


def test_scorers_splitters_and_distributions_count_by_their_settings():
    from scipy.stats import expon
    from sklearn.linear_model import Ridge
    from sklearn.metrics import make_scorer
    from sklearn.model_selection import KFold

    def made(n):
        scorer = make_scorer(lambda truth, given: -(abs(truth - given) ** n).mean())
        return list(map(digest_of, [scorer, KFold(n), expon(scale=n), Ridge(alpha=n)]))

    assert made(2) == made(2)
    assert not set(made(2)) & set(made(3))


def test_a_command_counts_with_its_scripts_their_imports_and_the_files_that_they_read():
    for name in ("rows.csv", "labels.csv", "unused.csv", "trace.txt"):
        Path(name).write_text("1")
    Path("fit.sh").write_text("# It fits.\npython fit.py --rows=rows.csv >> trace.txt\n")
    Path("fit.py").write_text("import json\nfrom parts import net\n")
    Path("parts").mkdir()
    Path("parts/net.py").write_text("LABELS = open('labels.csv').read()")
    sources = {"command": ["sh", "-c", "sh fit.sh"]}
    before = fingerprint(sources)
    assert dict(before.places.values()) == {"labels.csv": True, "rows.csv": False}
    Path("fit.sh").write_text("\npython fit.py --rows=rows.csv >> trace.txt  # All of them.\n")
    Path("fit.py").write_text('"""It fits."""\nfrom parts import net\nimport json\n')
    assert not changes(before, fingerprint(sources))
    Path("parts/net.py").write_text("LABELS = open('unused.csv').read()")
    assert changes(before, fingerprint(sources)) == {"parts/net.py"}


def test_evoladder_itself_never_counts_even_from_another_checkout():
    for package in ("evo", "evaluators", "fidelity"):
        Path("checkout", package).mkdir(parents=True)
        Path("checkout", package, "__init__.py").touch()
    sys.path.insert(0, os.path.abspath("checkout"))
    Path("fit.py").write_text("import evo\nfrom evaluators import job")
    assert fingerprint({"command": ["python", "fit.py"]}).scripts == ("fit.py",)


def test_the_source_shows_which_files_are_read_and_which_are_written():
    for name in ("rows.csv", "trace.txt", "either.bin", "data/x.npy", "notes/a.txt"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text("1")
    text = """
        from pathlib import Path
        ROOT, NOTES = Path(__file__).parent / "data", Path("notes")

        def add(name, line):
            with open(name, "a") as file:
                print(line, file=file)

        def train(job):
            add("trace.txt", open("rows.csv").read() + open("trace.txt").read())
            (NOTES / job.key).write_text("")
            job.library("either.bin")
            return job.numpy.load(ROOT / "x.npy")
    """
    places = fingerprint({"function": loaded(text)["train"]}).places
    expected = {"rows.csv": True, "data/x.npy": True, "either.bin": False}
    assert dict(places.values()) == expected


def test_a_folder_counts_by_its_content_and_not_its_dates(tmp_path):
    (tmp_path / "a").mkdir()
    (tmp_path / "a/1.txt").write_text("one")
    before = files.content_digest(tmp_path)
    os.utime(tmp_path / "a/1.txt", (0, 0))
    assert files.content_digest(tmp_path) == before
    (tmp_path / "a/1.txt").write_text("two")
    assert files.content_digest(tmp_path) != before

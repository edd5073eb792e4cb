"""The manual's programs run, its links lead somewhere, and its reference is up to date."""

import json
import re
import runpy
import tomllib

import pytest
from harness import ROOT

import evaluators
import evo

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]
CODE_BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)
INLINE = 'backend = "inline"'


def read(page):
    return (DOCS / page).read_text(encoding="utf-8")


def blocks(page, heading=""):
    """Return the language and text of each code block, from the heading on."""
    text = read(page)
    return CODE_BLOCK.findall(text[text.index(f"# {heading}") :])


def follow(steps, shell, folder):
    """Run each shell block, and save each other block under the name in its first line."""
    for language, text in steps:
        if language == "sh":
            for line in text.splitlines():
                shell(line)
        else:
            (folder / text.splitlines()[0].removeprefix("# ")).write_text(text)


def test_the_reference_is_up_to_date():
    for name, text in runpy.run_path(str(DOCS / "generate.py"))["pages"]().items():
        assert read(f"reference/{name}") == text, "Run `python docs/generate.py`."


def test_the_reference_has_every_public_name():
    names = {f"{p.__name__}.{name}" for p in (evo, evaluators) for name in p.__all__}
    assert names <= set(re.findall(r"^### `(.*)`", read("reference/python.md"), re.MULTILINE))


def test_the_reference_has_every_column_of_the_database():
    page, schema = read("reference/run-directory.md"), (ROOT / "evo/store/schema.sql").read_text()
    names = re.findall(r"^(?:CREATE \w+|   ) ([a-z_]+) ", schema, re.MULTILINE)
    assert len(names) > 50
    assert [name for name in names if f"`{name}`" not in page] == []


def test_the_map_of_the_code_names_every_layer_and_only_what_exists():
    named = set(re.findall(r"`((?:evo|fidelity|evaluators|tests)/[\w/.]+)`", read("code-map.md")))
    assert [name for name in named if not (ROOT / name).exists()] == []
    parts = (path for path in (ROOT / "evo").glob("[a-z]*") if path.suffix in ("", ".py"))
    assert {f"evo/{path.name}" for path in parts} <= named


def anchors(page):
    headings = re.findall(r"^#+ (.*)", CODE_BLOCK.sub("", read(page)), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_every_link_leads_to_a_file_and_a_heading():
    broken = []
    for page in PAGES:
        for link in re.findall(r"\]\((?!https:)([^)]+)\)", CODE_BLOCK.sub("", read(page))):
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {link}")
    assert broken == []


def test_every_snippet_parses_and_imports_no_inner_module():
    programs = [path.read_text() for path in (ROOT / "examples").rglob("*.py")]
    for language, text in (block for page in PAGES for block in blocks(page)):
        if language == "toml":
            tomllib.loads(text)
        elif language == "python":
            compile(text, "the manual", "exec")
            programs.append(text)
    assert re.findall(r"(?:from|import) (?:evo\.|evaluators\.|fidelity).*", "".join(programs)) == []


def test_the_first_tutorial(shell, tmp_path):
    *steps, (_, from_python) = blocks("tutorials/tune-your-code.md")
    # The inline backend spares each command a worker's import of torch.
    steps = [(kind, text.replace("[search]", "[search]\n" + INLINE)) for kind, text in steps]
    steps = [(kind, text.replace("epochs = 27", "epochs = 9")) for kind, text in steps]
    follow(steps, shell, tmp_path)
    reading = next(text for kind, text in blocks("recipes/results.md") if kind == "python")
    exec(reading, names := {})
    assert (names["run"].state, names["run"].budget) == ("finished", 8)
    assert names["run"].best.value < 1
    exec(from_python.replace("budget=2", f"budget=2, {INLINE}"), names)
    assert names["run"].best.epoch == 27


def test_the_script_that_pauses(shell, tmp_path):
    follow(blocks("recipes/scripts.md", "Let a script pause"), shell, tmp_path)
    assert evo.load("runs/halve").best.value < 1


def test_the_table(shell, tmp_path):
    (_, table), (_, config), *_ = blocks("recipes/tables.md")
    (tmp_path / "sweep.csv").write_text(table)
    (tmp_path / "search.toml").write_text(config)
    shell("evoladder run search.toml")
    assert json.loads(shell("evoladder status runs/search --json"))["best"]["value"] == 91.4


def test_your_own_model_loss_metrics_and_proxy(shell, tmp_path):
    (_, code), (_, config), *_ = blocks("recipes/training.md", "Use your own model")
    (tmp_path / "mine.py").write_text(code)
    search = 'metric = "val_top2"\ndirection = "maximize"\nepochs = 1\nbudget = 1\n'
    (tmp_path / "search.toml").write_text(f"[search]\n{INLINE}\n{search}{config}")
    shell("evoladder run search.toml")
    assert 0 < evo.load("runs/search").best.value <= 1


@pytest.mark.parametrize(
    ("page", "heading", "printed"),
    [
        ("evaluators", "Use code that cannot pause", r"\{'rate': 0\.[5-7]"),
        ("evaluators", "Score candidates", r"'nwot'.*\n.*'graph:"),
        ("evaluators", "Wait on a server", r"\{'x': 0\.[1-4]"),
        ("libraries", "scikit-learn", r"'max_depth'.* 0\.[34]"),
        ("results", "Use more than the winner", r"0\.\d\d \{'max_depth'(.|\n)*expect \d+, where"),
        ("results", "Trade off", r"'joules'.*\n.*'joules'"),
        ("steering", "Run the trainings yourself", r"\{'lr'.* 0\.1"),
        ("steering", "Write your own strategy", r"^$"),
    ],
)
def test_a_recipes_program(shell, capsys, page, heading, printed):
    program = next(text for kind, text in blocks(f"recipes/{page}.md", heading) if kind == "python")
    exec(program, {"__name__": "recipe"})
    assert re.search(printed, capsys.readouterr().out)

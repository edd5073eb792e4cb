"""The page in a real browser: saved, in a notebook's frame, and live beside a running search."""

import http.client
import json
import subprocess
from urllib.parse import urlsplit

import psutil
import pytest
from harness import EVOLADDER, Project, wait_until
from reports_support import MARKUP, search

import evo
from benchmarks.browser import chromium, has_chromium, set_width
from evo.reports.wording import printable

pytestmark = pytest.mark.xdist_group("reports")  # their searches are made once a process

RUNS = ("empty_run", "failed_run", "ladder_run", "large_run")
TALL = 5000
"""A chart is drawn once it is in view."""
OPEN_ALL = "document.querySelectorAll('details').forEach((part) => { part.open = true; })"
IS_READY = "return [...document.querySelectorAll('.count')].every((line) => line.textContent)"
ARE_DRAWN = """return [...document.querySelectorAll('.plot')].every((plot) =>
    !plot.checkVisibility() || plot.getBoundingClientRect().top > innerHeight || plot.data)"""
MARKED = """const plots = [...document.querySelectorAll('.plot')].filter((plot) => plot.data);
return plots.map(({ dataset, data }) =>
    [dataset.plot, data.find((it) => it.name === 'marked').customdata.map((it) => it[1])])"""
PIXELS = """const [plot, x, y] = arguments, { xaxis, yaxis } = plot._fullLayout;
const box = plot.getBoundingClientRect();
return [box.left + xaxis._offset + xaxis.d2p(x), box.top + yaxis._offset + yaxis.d2p(y)]"""
FITS = """return [...document.querySelectorAll('.plot')].every((plot) =>
    !plot.data || !plot.clientWidth || Math.abs(plot._fullLayout.width - plot.clientWidth) < 2)"""
BROKEN_WORDS = r"""
const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), broken = [];
while (texts.nextNode()) {
  if (texts.currentNode.parentElement.closest("pre, script, noscript, .verdict code")) continue;
  for (const word of texts.currentNode.data.matchAll(/\w+/g)) {
    const range = new Range();
    range.setStart(texts.currentNode, word.index);
    range.setEnd(texts.currentNode, word.index + word[0].length);
    if (new Set([...range.getClientRects()].map((box) => box.top)).size > 1) broken.push(word[0]);
  }
}
return broken"""
OVERFLOWING = """return [document.documentElement, ...document.querySelectorAll('.card')]
    .filter((part) => part.scrollWidth > part.clientWidth).map((part) => part.className)"""


@pytest.fixture(scope="module")
def browser():
    pytest.importorskip("selenium")
    if not has_chromium():
        pytest.skip("chromium and chromedriver are not both on the PATH")
    with chromium() as opened:
        yield opened


def visit(browser, page, height=900):
    set_width(browser, 1400, height)
    browser.get(page if isinstance(page, str) else page.as_uri())
    until(browser, IS_READY)
    until(browser, ARE_DRAWN)


def until(browser, script, *arguments):
    return wait_until(lambda: browser.execute_script(script, *arguments), 60)


def find(browser, selector):
    return browser.find_element("css selector", selector)


def texts(browser, selector):
    script = (
        "return [...document.querySelectorAll(arguments[0])].map((it) => it.textContent.trim())"
    )
    return browser.execute_script(script, selector)


def mouse(browser, kind, place):
    event = {"type": kind, "x": place[0], "y": place[1], "button": "left", "clickCount": 1}
    browser.execute_cdp_cmd("Input.dispatchMouseEvent", event)


def click(browser, selector):
    """A live page replaces its rows, so this clicks on a place and not on an element."""
    script = """const it = document.querySelector(arguments[0]);
    it?.scrollIntoView({ block: "nearest", inline: "nearest" });
    const box = it?.getBoundingClientRect();
    return box && [box.left + Math.min(box.width / 2, 20), box.top + box.height / 2]"""
    place = until(browser, script, selector)
    for kind in ("mousePressed", "mouseReleased"):
        mouse(browser, kind, place)


def drag(browser, selector, start, end):
    """Drag a box on a chart, between two points of its own axes."""
    plot = find(browser, selector)
    start, end = (browser.execute_script(PIXELS, plot, *point) for point in (start, end))
    for kind, place in (("mousePressed", start), ("mouseMoved", end), ("mouseReleased", end)):
        mouse(browser, kind, place)


def marks(browser):
    """Return the candidates that each kind of chart marks, and those that the table does."""
    found = {kind: set(ids) for kind, ids in browser.execute_script(MARKED)}
    return found | {"table": {int(it[1:]) for it in texts(browser, "tr.marked td:first-child")}}


@pytest.mark.parametrize("runs", [*((run,) for run in RUNS), RUNS[:3]], ids="+".join)
def test_a_page_has_no_error_and_no_sideways_overflow(runs, browser, page_of, request):
    visit(browser, page_of(*(request.getfixturevalue(run).dir for run in runs)))
    browser.execute_script(OPEN_ALL)
    for width in (1400, 768, 360):
        set_width(browser, width)
        until(browser, FITS)
        assert browser.execute_script(OVERFLOWING) == [], f"at {width} px"
    assert browser.execute_script("return performance.getEntriesByType('resource')") == []
    assert browser.get_log("browser") == []


def test_a_selection_in_any_chart_or_the_table_is_marked_in_all(browser, page_of, ladder_run):
    def agree_on(chosen):
        chosen = set(chosen.candidate)
        assert 0 < len(chosen) < len(results)
        wait_until(lambda: texts(browser, ".marks") == [f"{len(chosen)} marked"], 10)
        found = marks(browser)
        assert all(found[kind] == chosen for kind in ("gene", "pair", "parallel", "timeline"))
        assert found["ascent"] == chosen & set(results.query("state == 'full'").candidate)
        assert found["curves"] == chosen and found["table"] <= chosen and found["table"]

    visit(browser, page_of(ladder_run.dir), TALL)
    results = ladder_run.candidates.dropna(subset="value")
    # The box ends in a wide gap, as neighbouring rates may lie within a pixel of each other.
    rates = results.lr.sort_values().drop_duplicates().iloc[2:10]
    middle = rates.rolling(2).mean()[rates.pct_change().idxmax()]
    low, high = browser.execute_script(
        "return document.querySelector('[data-column=\"gene:lr\"]').layout.yaxis.range"
    )
    results = results[results.value.between(low, high)]
    edge = (high - low) / 100
    drag(
        browser,
        "[data-column='gene:lr']",
        (middle, low + edge),
        (results.lr.min() * 0.9, high - edge),
    )
    agree_on(results[results.lr < middle])

    results = ladder_run.candidates.dropna(subset="value")
    depths = results.depth.min(), results.depth.max()
    drag(browser, "[data-plot=parallel]", (1.8, 0.52), (2.2, 1.03))
    agree_on(results[results.depth > depths[0] + 0.52 * (depths[1] - depths[0])])

    find(browser, ".candidates input").send_keys("full block=conv, depth<9")
    click(browser, ".mark-all")
    agree_on(results.query("state == 'full' and block == 'conv'"))
    assert browser.get_log("browser") == []


def test_the_table_sorts_and_any_candidate_can_be_looked_up(browser, page_of, ladder_run):
    def why():
        return texts(browser, ".why")[0]

    visit(browser, page_of(ladder_run.dir))
    candidates = ladder_run.candidates
    for _ in range(2):
        click(browser, ".rows th:last-child button")
    assert texts(browser, ".rows td")[0] == f"#{candidates.lr.idxmax()}"
    stopped = candidates[candidates.state == "stopped"].iloc[-1]
    find(browser, ".candidates input").send_keys(f"#{stopped.candidate}")
    wait_until(lambda: why().startswith(f"Stopped at epoch {stopped.epoch}"), 10)
    find(browser, ".winner h2 a").click()
    wait_until(lambda: why().endswith("It is the search's best."), 10)


def test_names_and_extreme_values_reach_a_front_as_they_are(browser, page_of, tmp_path):
    metric, other = "<a href='x'>$\\frac{$ 学", "<b>%{y}"
    values = [1.7e308, -1.7e308, 0.0, 0.0, 1e-320]

    async def evaluator(job):
        for epoch in job.epochs:
            job.report(epoch, {metric: values[job.config["<i>n"]], other: job.config["<i>n"]})

    genes = {"<i>n": {"low": 0, "high": 4}, "__proto__": {"choices": ["<a href='x'>y"]}}
    objectives = {metric: "minimize", other: "maximize"}
    run = search(tmp_path, evaluator, genes, objectives=objectives, metric=None, direction=None)
    visit(browser, page_of(run.dir), TALL)
    assert {metric, other, "<i>n", "<a href='x'>y"} <= set(texts(browser, ".plot text"))
    assert texts(browser, ".plot a[*|href], .plot tspan[style*=font]") == []
    script = "return document.querySelector('[data-plot=front]').data[2]"
    drawn = browser.execute_script(script)
    front = {it.candidate: it.values[other] for it in run.front}
    assert {id_: x for (_, id_), x in zip(drawn["customdata"], drawn["x"], strict=True)} == front
    assert browser.get_log("browser") == []


def test_several_searches_share_charts_and_show_how_they_differ(
    browser, page_of, ladder_run, table_run
):
    visit(browser, page_of(ladder_run.dir, table_run.dir))
    drawn = (
        "return document.querySelector('[data-plot=ascent]').data.flatMap((it) => it.customdata)"
    )
    assert {point[0] for point in browser.execute_script(drawn) if point} == {0, 1}
    differing = texts(browser, ".differences th")
    assert "search.max_failures" in differing and "search.budget" not in differing


def test_a_notebook_shows_the_page_in_a_frame(browser, ladder_run, tmp_path):
    (notebook := tmp_path / "notebook.html").write_text(
        f'<meta charset="utf-8">{ladder_run._repr_html_()}'
    )
    browser.get(notebook.as_uri())
    browser.switch_to.frame(0)
    until(browser, "return document.querySelector('[data-plot=ascent]').data")
    assert texts(browser, "dd.best") == [f"{ladder_run.best.value:.6g}"]
    browser.switch_to.default_content()


def test_an_error_is_shown_as_text(browser, page_of, failed_run):
    visit(browser, page_of(failed_run.dir))
    wait_until(lambda: texts(browser, ".why") != [""], 10)
    for selector in (".why", ".failures pre", ".advice"):
        assert printable(MARKUP) in texts(browser, selector)[0]
    assert browser.find_elements("css selector", "img[src=x]") == []


def test_no_word_is_broken_across_lines(browser, page_of, tmp_path):
    async def train(job):
        return job.config["learning_rate"]

    genes = {
        "learning_rate": {"low": 0.0, "high": 1.0},
        "normalisation": {"choices": ["instance", "layer"]},
    }
    visit(
        browser,
        page_of(search(tmp_path / "run", train, genes, metric="validation_loss", budget=12).dir),
    )
    for width in (1400, 768, 360):
        set_width(browser, width)
        assert browser.execute_script(BROKEN_WORDS) == [], f"at {width} px"


GATED = """
import asyncio
async def train(job):
    while not (Path("gates") / f"{job.config['x']:.3f}").exists():
        await asyncio.sleep(0.02)
    return job.config["x"]
"""
LIVE_GENES = f"x = {{ low = 0.0, high = 1.0 }}\nname = {{ choices = [{json.dumps(MARKUP)}] }}"


@pytest.fixture(scope="module")
def watched(tmp_path_factory):
    """This is a running search whose jobs each wait for a file, with the address of its page."""
    project = Project(tmp_path_factory.mktemp("watched"))
    project.write(GATED, genes=LIVE_GENES, budget=20, grace=0, backend="task").start()
    wait_until(lambda: project.query("SELECT * FROM attempts"))
    command = [EVOLADDER, "watch", project.directory.path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            project.address, project.server = server.stdout.readline().strip(), server
            yield project
        finally:
            server.terminate()
            project.close()


def test_only_the_token_from_this_origin_and_host_gets_an_answer(watched):
    address = urlsplit(watched.address)

    def status_of(path, body=None, **headers):
        connection = http.client.HTTPConnection(address.hostname, address.port, timeout=30)
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        connection.request("POST" if body else "GET", path, body, headers)
        status = connection.getresponse().status
        connection.close()
        return status

    listening = psutil.Process(watched.server.pid).net_connections()
    assert {it.laddr.ip for it in listening} == {"127.0.0.1"}
    own, stop = address.path, json.dumps({"run": 0, "kind": "stop"})
    for path, body in (
        ("", None),
        ("updates", None),
        ("verdict?run=0&id=0", None),
        ("orders", stop),
    ):
        for start in ("/", f"{own[:-2]}/", f"{own[:-1]}x/"):
            assert status_of(start + path, body) == 403
        assert status_of(own + path, body, Host=f"rebound.test:{address.port}") == 403
        assert status_of(own + path, body, Host=f"localhost.rebound.test:{address.port}") == 403
        for origin in ("http://other.test", "null", "http://127.0.0.1:1"):
            assert status_of(own + path, body, Origin=origin) == 403
        assert status_of(own + path, body, Sec_Fetch_Site="same-site") == 403
    assert status_of(own, Host="localhost:9999") == 200  # as at the near end of a tunnel
    assert status_of(f"{own}orders") == 405
    for nonsense in (
        "{",
        "[]",
        '{"run": 7, "kind": "stop"}',
        '{"run": 0, "kind": "add", "text": 1}',
    ):
        assert status_of(f"{own}orders", nonsense) == 400
    assert watched.query("SELECT * FROM orders") == [] and watched.status().state == "running"


def test_a_running_search_shows_its_results_and_obeys_each_control(browser, watched):
    def running():
        return {row["job"]: row["config"]["x"] for row in watched.trainings("running")}

    def finish(job):
        (gates := watched.folder / "gates").mkdir(exist_ok=True)
        (gates / f"{wait_until(lambda: running().get(job)):.3f}").touch()

    def give(**fields):
        for name, text in fields.items():
            (field := find(browser, f"[name={name}]")).clear()
            field.send_keys(text)
        field.send_keys("\n")

    def confirm(selector):
        browser.execute_script("window.confirm = (question) => (window.asked = question)")
        click(browser, selector)
        return until(browser, "return window.asked")

    def shows(selector, text):
        wait_until(lambda: text in "".join(texts(browser, selector)), 30)

    visit(browser, watched.address, TALL)
    shows("h1 .state", "running")
    shows("dd.best", "none")
    first = running()[1]
    finish(1)
    shows("dd.best", f"{first:.6g}")
    shows(".rows", printable(MARKUP))
    click(browser, ".rows tbody tr")
    shows(".why", "It is the search's best.")

    give(candidate="x=2")
    shows(".said.refused", "not a number from 0.0 to 1.0")
    give(candidate="x=0.001")
    shows(".orders", "taken")
    assert confirm("[data-stop='2']") == "Give up job 2 for good?"
    wait_until(lambda: running() == {3: 0.001})
    finish(3)
    shows("dd.best", "0.001")
    shows(".rows", "abandoned")
    until(browser, ARE_DRAWN)
    found = marks(browser)
    assert found["gene"] == found["ascent"] == found["table"] == {0}

    give(budget="30", time="2h", workers="3")
    wait_until(lambda: len(running()) == 3)
    shows(".spent", "of 30")
    config = json.loads(watched.query("SELECT value FROM search WHERE name = 'config'")[0][0])
    assert [config["search"][key] for key in ("budget", "time", "workers")] == [30, 7200, 3]
    wait_until(lambda: len(texts(browser, ".jobs button")) == 3)
    confirm("[data-stop='']")
    shows("h1 .state", "interrupted")
    assert watched.status().message == "Stopped by an order."
    assert evo.load(watched.directory.path).orders.kind.tolist() == ["add", "stop", "set", "stop"]
    assert [it for it in browser.get_log("browser") if "409" not in it["message"]] == []
    assert browser.find_elements("css selector", "img[src=x]") == []
    browser.get("about:blank")

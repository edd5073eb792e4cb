import shutil

import pytest
from reports_support import MARKUP, chromium, search, set_width

from evo.reports.wording import printable

pytestmark = pytest.mark.xdist_group("reports")  # their searches are made once a process

RUNS = ("empty_run", "failed_run", "ladder_run", "large_run")
OPEN_ALL = "document.querySelectorAll('details').forEach((part) => { part.open = true; })"
IS_READY = "return [...document.querySelectorAll('.count')].every((line) => line.textContent)"
BROKEN_IMAGES = "return [...document.images].filter((image) => !image.naturalWidth).length"
BROKEN_WORDS = r"""
const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), broken = [];
while (texts.nextNode()) {
  if (texts.currentNode.parentElement.closest("pre, script, .lookup code")) continue;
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
    binary, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (binary and driver):
        pytest.skip("chromium and chromedriver are not both on the PATH")
    with chromium(binary, driver) as opened:
        yield opened


def visit(browser, page):
    from selenium.webdriver.support.wait import WebDriverWait

    browser.get(page.as_uri())
    WebDriverWait(browser, 60, poll_frequency=0.05).until(lambda b: b.execute_script(IS_READY))


def find(browser, selector):
    return browser.find_element("css selector", selector)


@pytest.mark.parametrize("runs", [*((run,) for run in RUNS), RUNS[:3]], ids="+".join)
def test_a_page_has_no_error_and_no_sideways_overflow(runs, browser, page_of, request):
    visit(browser, page_of(*(request.getfixturevalue(run).dir for run in runs)))
    browser.execute_script(OPEN_ALL)
    for width in (1400, 768, 360):
        set_width(browser, width)
        assert browser.execute_script(OVERFLOWING) == [], f"at {width} px"
    assert browser.execute_script(BROKEN_IMAGES) == 0
    assert browser.get_log("browser") == []


def test_any_candidate_can_be_looked_up(browser, page_of, ladder_run):
    visit(browser, page_of(ladder_run.dir))
    candidates = ladder_run.candidates
    stopped = candidates[candidates.state == "stopped"].iloc[-1]
    find(browser, ".lookup input").send_keys(f"#{stopped.candidate}")
    assert find(browser, ".why").text.startswith(f"Stopped at epoch {stopped.epoch}")
    find(browser, ".winner h2 a").click()
    assert find(browser, ".why").text.endswith("It is the search's best.")


def test_an_error_is_shown_as_text(browser, page_of, failed_run):
    visit(browser, page_of(failed_run.dir))
    for selector in (".why", ".failures pre"):
        assert printable(MARKUP) in find(browser, selector).text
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

"""The page in Chromium."""

import re
import shutil
from io import BytesIO

import numpy as np
import pytest

from dmlsweep.report import write_report
from dmlsweep.report.figures import kinds

playwright = pytest.importorskip("playwright.sync_api")
pypdf = pytest.importorskip("pypdf")

NAMES = ["<img src=x onerror=\"document.title='run'\">", "dsl", "dsl-plus", "oracle-ols"]
MESSAGE = "</td><script>document.title='run'</script> " + "W" * 150
LEARNERS = [f"learner-number-{i}" for i in range(14)]
FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"]


def draw(parameters, name, shared, rng):
    estimate = 0.5 + [10, -2, 0, 9][NAMES.index(name)] + shared / 10
    failed = np.arange(len(shared)) == 3
    columns = {"status": np.where(failed, "failed", "ok"), "error": np.where(failed, MESSAGE, None)}
    return {"estimate": estimate + parameters["p"] / 1e5, "se": 0.1, "steps": shared} | columns


@pytest.fixture(scope="module")
def report(write_study, tmp_path_factory):
    grid = {"design": "alanazi2022", "n": [100, 500], "p": [20, 100, 1000]}
    grid |= {"treatment": ["continuous", "binary"]}
    keys = {"scenario": "alanazi2022 n=100 p=20 treatment=binary", "estimator": "dsl", "fits": 1}
    weights = [
        keys | {"nuisance": "outcome", "learner": learner, "weight": 0.1, "best_count": 1}
        for learner in LEARNERS
    ]
    folder = tmp_path_factory.mktemp("study")
    write_study(folder, [grid], NAMES, 200, draw, weights, name="</title>x", partial=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kinds, "PANELS", 6)
        write_report(folder)
    return folder


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("no chromium on PATH")
    with playwright.sync_playwright() as driver:
        # Playwright's own switches also keep the page out of the back/forward cache.
        yield driver.chromium.launch(executable_path=chromium, args=FLAGS)


@pytest.fixture
def page(browser, report, tmp_path):
    """The page by itself, as someone would get it in a mail."""
    page = browser.new_page()
    errors = []
    page.set_default_timeout(180_000)
    page.on("pageerror", lambda error: errors.append(error))
    page.goto(shutil.copy(report / "report.html", tmp_path / "alone.html").as_uri())
    yield page
    page.close()
    assert not errors


def column(page, number):
    cells = page.locator(f"#table-accuracy tbody tr:not([hidden]) td:nth-child({number})")
    return [text.strip() for text in cells.all_text_contents()]


def test_text_stays_text_and_headings_sort(page):
    assert page.title().startswith("</title>x (partial)")
    assert MESSAGE in page.text_content("#table-failures")
    assert page.locator("section").first.get_attribute("id") == "answer"
    for order in ([1, 2, 3, 0], [0, 3, 2, 1]):
        page.click("#table-accuracy button:text-is('Bias')")
        assert column(page, 2)[::12] == [NAMES[i] for i in order]


def test_the_filter_matches_whole_values_counts_and_survives_back(page, tmp_path):
    box = "#table-accuracy input"
    for typed, count in (("p=1,000", 16), ("dsl", 12), ("dsl* binary", 12), ("p=10", 0)):
        page.fill(box, typed)
        assert len(column(page, 1)) == count, typed
    page.fill(box, "p=100 n=500")
    (tmp_path / "other.html").write_text("elsewhere")
    page.click("nav a[href='#time']")
    page.goto((tmp_path / "other.html").as_uri())
    for _ in range(2):
        page.go_back()
        assert page.input_value(box) == "p=100 n=500"
        assert {text.partition(" treatment")[0] for text in column(page, 1)} == {"n=500 p=100"}
        assert page.text_content("#table-accuracy output").startswith("8 of 48 rows")


def test_every_table_and_figure_downloads(page, report):
    names = page.eval_on_selector_all("a[download]", "links => links.map(link => link.download)")
    files = {path.name: path for path in [*report.glob("tables/[!.]*"), *report.glob("*/*.png")]}
    assert sorted(names) == sorted(files)
    page.wait_for_selector("a[download]:not([href])", state="detached")
    for name in ("accuracy.csv", "answer.tex", next(name for name in names if "png" in name)):
        with page.expect_download() as download:
            page.click(f"a[download='{name}']")
        assert download.value.suggested_filename == name
        assert download.value.path().read_bytes() == files[name].read_bytes()


def test_naming_columns_stay_in_view_on_a_narrow_screen(page):
    page.set_viewport_size({"width": 375, "height": 700})
    page.locator("#table-accuracy .scroll").scroll_into_view_if_needed()
    page.eval_on_selector("#table-accuracy .scroll", "box => box.scrollLeft = 9999")
    cells = page.locator("#table-accuracy tbody tr").first.locator("td")
    cells.last.hover()
    scenario, estimator, last = (
        cell.bounding_box() for cell in (cells.nth(0), cells.nth(1), cells.last)
    )
    assert 0 <= scenario["x"] < 20
    assert estimator["x"] == pytest.approx(scenario["x"] + scenario["width"], abs=1)
    assert estimator["x"] + estimator["width"] < last["x"] < 375
    assert page.evaluate("document.documentElement.scrollWidth") <= 375


def squeezed(text):
    return re.sub(r"\s", "", text).replace("ﬁ", "fi").replace("ﬀ", "ff")


def test_a_print_holds_every_table_and_column_with_repeated_headings(page):
    tables = page.eval_on_selector_all(
        "details:has(table)",
        """all => all.map(box => [box.querySelector("summary"), box.querySelector("thead"),
            box.querySelector("tbody").lastElementChild].map(part => part.textContent))""",
    )
    closed = page.locator("details:not([open])").count()
    assert len(tables) > 15 and closed > 8
    printed = pypdf.PdfReader(BytesIO(page.pdf(prefer_css_page_size=True))).pages
    text = squeezed("".join(sheet.extract_text() for sheet in printed))
    at = 0
    for part in (squeezed(part) for table in tables for part in table):
        assert part in text[at:]
        at = text.index(part, at)
    (accuracy,) = (headings for title, headings, _ in tables if title == "Accuracy")
    assert text.count(squeezed(accuracy)) > 1
    assert page.locator("details:not([open])").count() == closed
    # Text past the paper's edge would be in the file, but on no sheet. Letter has room for 960 px.
    page.set_viewport_size({"width": 960, "height": 700})
    page.emulate_media(media="print")
    widths = page.eval_on_selector_all("table", "all => all.map(table => table.offsetWidth)")
    assert min(widths) > 0 and max(widths) <= 960

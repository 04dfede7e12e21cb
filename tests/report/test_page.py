"""report.html in a real browser."""

import shutil

import pytest
from made_records import write_records
from report import synthetic
from report.synthetic import cell, right

from flan.report.build import build_report, compare_runs

api = pytest.importorskip("playwright.sync_api")
expect = api.expect
pytestmark = pytest.mark.slow

QUIET = "--disable-background-networking --disable-component-update --disable-sync --no-first-run --disable-quic"
MARKUP = "</script><!--<script>document.title='ran'</script><img src=x onerror=\"document.title='ran'\"> $data &amp;"


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs chromium on PATH")
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET.split())


@pytest.fixture
def visit(browser):
    """Opens a folder's report, and fails the test on any script error or any request for another file."""
    page = browser.new_page(offline=True)
    faults = []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: faults.append(message.text))
    page.on("request", lambda request: request.url.endswith("report.html") or faults.append(request.url))

    def open_page(folder):
        page.goto((folder / "report.html").as_uri())
        return page

    yield open_page
    page.close()
    assert not faults


def report(folder, records):
    write_records(folder, records)
    build_report(folder)
    return folder


@pytest.mark.parametrize(("tuned", "answer"), [(70, "Yes."), (30, "No."), (51, "Not clearly.")])
def test_the_answer_comes_first(visit, tmp_path, tuned, answer):
    page = visit(report(tmp_path, cell("base", right(50, 100)) + cell("sft", right(tuned, 100))))
    expect(page.locator("h1")).to_have_text("Did tuning help on unseen clusters?")
    expect(page.locator(".lead b").first).to_have_text(answer)


def test_the_page_rounds_as_the_terminal_does(visit, tmp_path):
    page = visit(report(tmp_path, cell("base", right(5, 10))))
    values = [n / 40 for n in range(-4000, 4001) if abs(n) > 2]  # every tie that 200 or 400 rows can give
    shown = page.evaluate("(values) => values.map((value) => [fixed(value), signed(value)])", values)
    assert shown == [[f"{value:.1f}", f"{value:+.1f}".replace("-", "\N{MINUS SIGN}")] for value in values]


def test_a_held_in_gain_is_not_given_as_the_answer(visit, tmp_path):
    page = visit(report(tmp_path, cell("base", right(5, 100)) + cell("sft", right(90, 100), exposure="held-in")))
    expect(page.locator(".lead").first).to_contain_text("cannot say")
    expect(page.locator("#answer")).not_to_contain_text("Yes.")


def test_a_cell_opens_onto_what_tuning_fixed_and_broke(visit, tmp_path):
    page = visit(report(tmp_path, cell("base", right(3, 300)) + cell("sft", right(12, 300)[::-1])))
    page.locator(".heat button").click()
    page.get_by_role("button", name="broke 3").click()
    expect(page.locator(".prompt")).to_have_text(["Question 0", "Question 1", "Question 2"])
    page.get_by_role("button", name="fixed 12").click()
    expect(page.locator("article")).to_have_count(10)
    page.get_by_role("button", name="Next").click()
    expect(page.locator(".prompt")).to_have_text(["Question 298", "Question 299"])
    expect(page.get_by_role("button", name="Next")).to_be_disabled()


def test_the_headline_opens_onto_each_models_own_template(visit, tmp_path):
    records = [
        record
        for model, best in (("base", "plain"), ("sft", "ask"))
        for name in ("ask", "plain")
        for split in ("dev", "eval")
        for record in cell(model, [100 * (name == best)], template=name, split=split, prompt=f"{name} prompt")
    ]
    page = visit(report(tmp_path, records))
    page.locator(".heat button").click()
    expect(page.locator(".prompt")).to_have_text(["plain prompt", "ask prompt"])
    page.get_by_label("Template", exact=True).select_option("plain")
    expect(page.locator(".prompt")).to_have_text(["plain prompt"])
    expect(page.get_by_role("button", name="broke 1")).to_be_visible()


def test_markup_in_any_text_stays_text(visit, tmp_path):
    folder = tmp_path / "<img src=x>"
    name = "</script><img src=x>"
    text = {"prompt": MARKUP, "outputs": [MARKUP + "\ud800"], "rationales": [MARKUP], "answers": [MARKUP]}
    text |= {"task": name, "cluster": name, "template": MARKUP, "item": MARKUP, "predictions": {"sum": MARKUP}}
    synthetic.mixture(folder, "nli", [MARKUP], shared_families=[MARKUP])
    synthetic.study(folder, "s", "bar", title=MARKUP, rows=[{"layers": MARKUP, "score": 1}, {"score": float("nan")}])
    page = visit(report(folder, cell("base", [0], **text) + cell(name, [100], **text)))
    page.locator(".heat button").click()
    expect(page.locator(".prompt")).to_have_text(MARKUP)
    expect(page.locator(".study h3")).to_have_text(MARKUP)
    expect(page.locator("img")).to_have_count(0)
    assert page.title() == "<img src=x> · flan report"


def test_every_view_of_a_whole_run_draws(visit, tmp_path):
    build_report(synthetic.whole_run(tmp_path, items=8))
    page = visit(tmp_path)
    page.evaluate("document.querySelectorAll('.tabs button').forEach((each) => each.click())")
    page.locator("#templates summary").click()
    expect(page.locator("#tasks thead")).to_contain_text("rlhf − base")
    titles = ["Training loss", "Validation loss by task", "Reward", "KL from the SFT policy"]
    expect(page.locator("#training .card h3")).to_have_text(titles)
    expect(page.locator("#mixture")).to_contain_text("matching rte")
    expect(page.locator("#templates details tbody tr")).to_have_count(9 * 3 * 4)
    assert not any(word in page.locator("main").inner_html() for word in ("NaN", "undefined"))
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    page.get_by_label("Switch between light and dark").click()
    expect(page.locator("body")).to_have_css("background-color", "rgb(18, 20, 23)")


def test_studies_alone_get_their_tables_and_charts(visit, tmp_path):
    for kind in ("bar", "line", "scatter"):
        synthetic.study(tmp_path, kind, kind, heatmaps=[{"title": "similarity", "values": [[1, 0.5], [0.5, None]]}])
    page = visit(report(tmp_path, []))
    expect(page.locator(".study tbody tr")).to_have_count(3 * 8)
    expect(page.locator(".study .dot")).to_have_count(3 * 8)
    expect(page.locator(".study svg > rect")).to_have_count(3 * 3)


def test_a_comparison_names_both_runs(visit, tmp_path):
    runs = [report(tmp_path / name, cell("sft", right(score, 100))) for name, score in (("a", 70), ("b", 50))]
    compare_runs(runs, tmp_path / "both")
    expect(visit(tmp_path / "both").locator(".lead")).to_have_text("Against a/sft, b/sft is worse in zero-shot.")

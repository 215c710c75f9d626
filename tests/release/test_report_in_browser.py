"""The HTML report as a reader uses it: on a desk and on a phone, with scripts and without."""

import shutil
from contextlib import chdir
from itertools import pairwise

import pytest
from playwright.sync_api import expect

from labkit.cli import main
from labkit.notebook.document import labs_in
from tests.conftest import CHECKOUT
from tests.release.browser import chromium


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    root = tmp_path_factory.mktemp("project")
    for folder in ("labs", "results"):
        shutil.copytree(CHECKOUT / folder, root / folder)
    with chdir(root):
        assert main(["report", "--out", "report.html"]) == 0
    return (root / "report.html").as_uri()


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser, report):
    page = browser.new_page(viewport={"width": 1200, "height": 800}, offline=True)
    page.goto(report)
    return page


def test_it_opens_short_with_a_line_a_lab_and_keeps_the_cards_in_view(page):
    assert page.evaluate("document.documentElement.scrollHeight") < 9000
    assert page.locator(".decisions .question").count() == len(labs_in(CHECKOUT / "labs"))
    expect(page.locator(".decisions .question").first).to_be_in_viewport()
    page.locator(".decisions .question").last.scroll_into_view_if_needed()
    expect(page.locator(".decisions thead").get_by_text("H200")).to_be_in_viewport()


def test_the_real_decoders_tail_and_the_run_on_bfcl_stand_with_their_headlines(page):
    lines = page.locator(".decisions tbody tr").all_inner_texts()
    after = {line.partition("\n")[0]: following for line, following in pairwise(lines)}
    assert (
        "of the seeded 1b shape at high priority"
        in after[labs_in(CHECKOUT / "labs")["stream_priority"].title]
    )
    assert "BFCL_v4_multiple.json" in after[labs_in(CHECKOUT / "labs")["tool_call"].title]


@pytest.mark.parametrize(
    ("words", "claim"),
    [
        ("launch overhead", "saved_per_token"),
        ("How long is the prefill?", "prompt_time_8192"),
        ("speculative decoding", "speedup_only_drafts"),
        ("quantization", "int4_speedup"),
        ("electricity", "token_energy"),
    ],
)
def test_the_filter_finds_a_claim_by_everyday_words(page, words, claim):
    page.get_by_label("Find a claim").fill(words)
    expect(page.locator(".claims").get_by_text(claim, exact=True).first).to_be_visible()
    expect(page.locator(".claims").get_by_text("fetch_with_hint_default", exact=True)).to_be_hidden()


def test_a_filter_that_finds_nothing_says_so_and_a_link_clears_it(page):
    page.get_by_label("Find a claim").fill("xyzzy")
    expect(page.get_by_text("No rows found.")).to_be_visible()
    page.get_by_label("Find a claim").fill("launch overhead")
    page.locator(".decisions .term").first.click()
    expect(page.locator("#term-while-node")).to_be_in_viewport()
    assert page.get_by_label("Find a claim").input_value() == ""


@pytest.mark.parametrize("scripts", [True, False])
def test_a_line_leads_to_its_lab_where_minor_claims_stay_folded(browser, report, scripts):
    page = browser.new_page(java_script_enabled=scripts)
    page.goto(report)
    assert page.locator("#filter").is_visible() == scripts and "launch overhead" in page.inner_text(
        "#decisions"
    )
    page.locator(".question[href='#lab-fetch_size']").click()
    lab = page.locator("#lab-fetch_size")
    expect(lab.locator("h4").first).to_be_in_viewport()
    assert lab.locator(".claims").first.is_visible() and not lab.locator(".claims").last.is_visible()


def test_it_asks_for_nothing_fits_a_phone_and_keeps_its_figures_legible(browser, report):
    asked = []
    page = browser.new_page(viewport={"width": 390, "height": 844}, offline=True)
    page.on("request", lambda request: asked.append(request.url))
    page.goto(report)
    page.evaluate("document.querySelectorAll('details').forEach(folded => folded.open = true)")
    page.evaluate("Promise.all([...document.images].map(it => (it.loading = 'eager', it.decode())))")
    assert "H100" in page.inner_text("body")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    # Labels are drawn about 10 px high, so a figure that is shrunk to the screen cannot be read.
    scales = page.evaluate("[...document.images].map(it => it.width / it.naturalWidth)")
    assert scales and min(scales) >= 0.9
    hidden = """[...document.images].map(it => {
        it.parentElement.scrollLeft = it.width;
        return it.getBoundingClientRect().right - innerWidth;
    })"""
    assert max(page.evaluate(hidden)) <= 0
    assert [url for url in asked if not url.startswith("data:")] == [report]

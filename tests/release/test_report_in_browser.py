"""The HTML report as a phone shows it."""

import shutil

from tests.conftest import CHECKOUT
from tests.release.browser import chromium


def test_the_report_asks_for_nothing_fits_a_phone_and_keeps_its_figures_legible(project, labkit):
    shutil.copytree(CHECKOUT / "labs", project.labs)
    shutil.copytree(CHECKOUT / "results", project.results)
    report, asked = project.root / "report.html", []
    with chromium() as browser:
        assert labkit("report", "--out", report).code == 0
        page = browser.new_page(viewport={"width": 390, "height": 844}, offline=True)
        page.on("request", lambda request: asked.append(request.url))
        page.goto(report.as_uri())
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
    assert [url for url in asked if not url.startswith("data:")] == [report.as_uri()]

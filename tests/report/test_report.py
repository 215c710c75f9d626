"""`labkit report`, read back by an HTML parser and a Markdown parser."""

import base64
import errno
import os
import shutil
from html.parser import HTMLParser
from urllib.parse import unquote

import pytest
from markdown_it import MarkdownIt

from labkit.notebook import places
from labkit.notebook.document import Notebook
from labkit.notebook.fingerprint import fingerprint
from labkit.records.claims import Documented, Prior
from labkit.records.decisions import Decision
from labkit.records.record import failure
from labkit.records.store import store as store_record
from labkit.report.terms import glossary, with_terms
from tests.conftest import CARD, CHECKOUT, OTHER_CARD, make_claim, make_record, snapshot
from tests.pictures import add_picture, png

both = pytest.mark.parametrize("format", ["html", "md"])


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.rows, self._text, self._in_cell = [], [], "", False
        self.feed(html)
        self.text = " ".join(self._text.split())
        self.rows = [[" ".join(cell.split()) for cell in row] for row in self.rows]

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))
        if tag == "tr":
            self.rows.append([])
        if tag in ("td", "th"):
            self.rows[-1].append("")
            self._in_cell = True

    def handle_endtag(self, tag):
        self._in_cell &= tag not in ("td", "th")

    def handle_data(self, data):
        if self.lasttag not in ("style", "script"):
            self._text += data
        if self._in_cell:
            self.rows[-1][-1] += data

    def values(self, attribute):
        return [attrs[attribute] for _, attrs in self.tags if attribute in attrs]

    def row(self, text):
        return next(row for row in self.rows if text in " ".join(row))


@pytest.fixture
def store(project):
    """Stores a record as current, of a lab that asks `Is <lab> fast?`."""

    def call(record, figure=b"", number=1):
        path = project.lab(f"{number}_{record.lab}", f"# Is {record.lab} fast?", "lab.measure(step)")
        record.fingerprint = record.fingerprint or fingerprint(Notebook(path), {})
        store_record(project.results, record, figure)
        return path

    return call


@pytest.fixture
def read(labkit):
    def call(format="html"):
        code, out, err = labkit("report", "--format", format, "--out", "-")
        assert (code, err) == (0, "")
        markdown = MarkdownIt("commonmark").enable(["table", "strikethrough"])
        return Page(out if format == "html" else markdown.render(out))

    return call


@both
def test_it_runs_from_decisions_to_mismatches_to_each_lab_in_reading_order(store, read, format):
    limit = Documented(75, "guarantee", "Guide 4.2, https://example.org/a_(b).")
    saving = make_claim(8.41234, unit="µs", low=8.3219, high=8.5481, method="a held stream")
    decision = Decision("cost", "a graph", "at batch one", "the saving", "higher")
    ceiling = make_claim(62.5, "ceiling", statement="The ceiling", headline=False, documented=limit)
    store(make_record(saving, ceiling, lab="zeta", decisions=[decision]), number=2)
    store(make_record(3.0, lab="zeta", card=OTHER_CARD), number=2)
    store(make_record(lab="alpha"), number=10)

    page = read(format)

    sentence = "graph helps at batch one: the saving is 8.41 µs."
    rest = page.text
    for text in (
        *(
            "The decisions",
            "Is zeta fast?",
            "A graph helps at batch one: the saving is 8.41 µs on the Test 100.",
            "Is alpha fast?",
        ),
        *("documentation part", "The ceiling", "contradicts"),
        *(
            "Is zeta fast?",
            f"A {sentence}",
            f"On the NVIDIA Test 100 (driver 580.1, 2026-01-02), a {sentence}",
        ),
        *("Claims", "Sources", "Guide 4.2", "Method", "a held stream", "Is alpha fast?"),
    ):
        assert text in rest
        rest = rest.partition(text)[2]
    at = page.row("Is zeta fast?").index("8.41 µs")
    assert page.row("Is zeta fast?")[at + 1] == "3" and page.row("Is alpha fast?")[at + 1] == "not recorded"
    header = page.rows[page.rows.index(page.row("Is zeta fast?")) - 1]
    assert "Test 100" in header[at] and "Test 200" in header[at + 1]
    assert "https://example.org/a_(b)" in page.values("href")


@both
def test_a_statement_counts_once_and_holds_only_if_it_does_on_every_card(store, read, format):
    def rows(*values):
        stated = [Documented(1, "guarantee", "Guide", says=says) for says in "AABC"]
        return [
            make_claim(
                value, f"row_{n}", headline=False, documented=each, withheld=None if value else "unsupported"
            )
            for n, (value, each) in enumerate(zip(values, stated, strict=True))
        ]

    store(make_record(1.0, *rows(1, 1, 1, None)))
    assert "settle 2 documented statements. None failed" in read(format).text
    store(make_record(1.0, *rows(1, 2, 1, None), card=OTHER_CARD))
    assert "settle 2 documented statements. 1 held and 1 did not." in read(format).text


@both
def test_every_trouble_is_a_word_in_its_own_row_and_a_failure_shows_no_older_number(store, read, format):
    rows = [
        make_claim(value, why, statement=f"Row {why[:3]}", headline=False, withheld=why, note="for a reason")
        for value, why in ((1.0, "inconclusive"), (None, "unsupported"))
    ]
    store(make_record(1.0, *rows, lab="mixed"))
    store(make_record(lab="old", fingerprint="other code"))
    store(make_record(lab="shared", conditions=[{"lost_to_others": 0.5, "throttled_by": ["heat"]}] * 2))
    store(make_record(4321.0, lab="broken"), png("red"))
    store(failure("broken", CARD, "it hung"))
    page = read(format)
    words = ("inconclusive", "unsupported", "stale", "busy", "throttled", "failed", "it hung")
    expected = {
        "Row inc": ["inconclusive"],
        "Row uns": ["unsupported"],
        "Is old": ["stale"],
        "Is shared": ["busy", "throttled"],
        "Is broken": ["failed", "it hung"],
        "Is mixed": [],
    }
    assert {name: [w for w in words if w in " ".join(page.row(name))] for name in expected} == expected
    assert "4,321" not in page.text and not page.values("src")
    assert "2026-01-02, stale)" in page.text  # the caveat travels with the sentence


@both
@pytest.mark.parametrize(
    "text",
    [
        '<script>alert(1)</script> | "><img src=x> &amp; {{ 7 * 7 }}',
        "# *a* __b__ `c` ![d](e) [f](javascript:g) <file:///h> \\ #",
        "1. one\n\n- two",
    ],
)
def test_users_text_stays_text(store, read, format, text):
    def page_of(text):
        cited = {"documented": Documented("no", "hint", text), "prior": Prior(text, text)}
        claim = make_claim(text, statement=text, note=text, method=text, driver_reported=text, **cited)
        decision = Decision("gain", text, text, text, "higher")
        gain = make_claim(2, "gain", unit=text, headline=False)
        card = {**CARD, "gpu": text, "cpu": text}
        shutil.rmtree("results", ignore_errors=True)
        store(make_record(claim, gain, card=card, decisions=[decision], parameters={"p": "q"}))
        return read(format)

    plain, page = page_of("Qq"), page_of(text)
    assert [tag for tag, _ in page.tags] == [tag for tag, _ in plain.tags]
    assert page.text == plain.text.replace("Qq", " ".join(text.split()))


def test_the_page_fetches_nothing_and_shows_each_cards_own_figure_or_says_that_it_has_none(
    project, store, read
):
    store(make_record(), png("red"))
    notebook = store(make_record(card=OTHER_CARD), b"<svg onload=alert(1)>")
    add_picture(notebook, png("blue"))
    page = read()
    embedded = [base64.b64decode(src.removeprefix("data:image/png;base64,")) for src in page.values("src")]
    assert embedded == [png("red"), png("blue")]
    assert "published notebook" in page.text and "No figure was stored for the Test 200." in page.text
    assert [attrs for tag, attrs in page.tags if tag == "script"] == [{}]  # its own, which fetches nothing
    assert not {"link", "iframe", "object"} & {tag for tag, _ in page.tags}
    assert {href.removeprefix("#") for href in page.values("href")} <= set(page.values("id"))


def test_markdown_links_to_figures_from_where_it_is_written(project, store, labkit):
    store(make_record(), png("red"))
    (project.results / "test-100").rename(project.results / "my box (2)")
    assert labkit("report", "--out", "docs/new/notes.MD").code == 0
    (link,) = Page(MarkdownIt().render((project.root / "docs/new/notes.MD").read_text())).values("src")
    assert (project.root / "docs/new" / unquote(link)).read_bytes() == png("red")


def test_columns_are_told_apart_by_driver_and_then_by_folder(project, store, read):
    store(make_record(1.0))
    store(make_record(2.0, lab="other"))
    shutil.copytree(project.results / "test-100/demo", project.results / "their box/demo")
    store(make_record(3.0, card={**CARD, "driver": "590.2"}))
    header, demo, other = (row[1:] for row in read().rows[:3])
    assert dict(zip(header, zip(demo, other, strict=True), strict=True)) == {
        "Test 100, driver 580.1, in test-100/": ("1", "2"),
        "Test 100, driver 590.2": ("3", "not recorded"),
        "Test 100, driver 580.1, in their box/": ("1", "not recorded"),
    }


def test_by_default_it_is_written_beside_the_tables(project, store, labkit):
    store(make_record(8.25))
    for args, name, start in (
        ((), "report.html", "<!DOCTYPE html>"),
        (("--format", "md"), "report.md", "# "),
    ):
        code, out, _ = labkit("report", *args)
        assert code == 0 and "8.25" in out and f"results/{name}" in out
        assert (project.results / name).read_text().startswith(start)
    assert project.headlines()["demo"]["measured"] == "8.25"


@pytest.mark.parametrize(
    "out",
    [
        *("results", "results/results.csv", "results/README.md", "results/test-100/spread.json"),
        *("results/test-100/demo/record.json", "results/test-100/demo/report.html", "README.md", "link.html"),
    ],
)
def test_it_overwrites_no_record_and_no_table(project, store, labkit, out):
    store(make_record())
    (project.root / "README.md").write_text("Mine")
    (project.root / "link.html").symlink_to("results/test-100/demo/timings.csv")
    before = snapshot(project.root)
    code, _, err = labkit("report", "--out", out)
    assert code == 2 and "--out" in err
    assert snapshot(project.root) == before


@both
def test_a_report_that_the_reader_has_added_to_is_not_written_over(project, store, labkit, format):
    store(make_record(8.25))
    out = project.root / f"gpu.{format}"
    assert labkit("report", "--out", out).code == 0
    out.write_bytes(edited := out.read_bytes() + b"Our own conclusions.\n")
    outcome = labkit("report", "--out", out)
    assert (outcome.code, out.read_bytes()) == (2, edited) and "edits" in outcome.err


def test_an_untouched_report_is_renewed_through_its_link_and_keeps_its_mode(project, store, labkit):
    store(make_record(8.25))
    real, link = project.root / "real.md", project.root / "gpu.md"
    assert labkit("report", "--out", real).code == 0
    real.write_bytes(real.read_bytes().replace(b"\n", b"\r\n"))  # as git may check it out
    real.chmod(0o640)
    link.symlink_to(real)
    store(make_record(3.5, lab="other"))
    assert labkit("report", "--out", link).code == 0
    assert link.is_symlink() and real.stat().st_mode & 0o777 == 0o640 and "3.5" in real.read_text()


@both
def test_no_escape_character_reaches_the_terminal_or_the_report(project, store, labkit, format):
    store(make_record(make_claim(8.25, statement="The \x1b[2Jcost", note="a \x1b]0;title\x07")))
    outcome = labkit("report", "--format", format)
    page = (project.results / f"report.{format}").read_text()
    assert "2Jcost" in page and not {"\x1b", "\x07"} & set(page + outcome.out + outcome.err)


def test_a_read_only_folder_still_gives_a_report_elsewhere(project, store, labkit, monkeypatch):
    def fsync(handle):  # root may write anywhere, whatever the mode
        if os.readlink(f"/proc/self/fd/{handle}").startswith(str(project.results)):
            raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    store(make_record(8.25))
    monkeypatch.setattr(os, "fsync", fsync)
    code, _, err = labkit("report")
    assert code == 1 and "Read-only" in err and "--out" in err
    code, _, err = labkit("report", "--out", "r.html")
    assert code == 0 and "not rebuilt" in err and "8.25" in (project.root / "r.html").read_text()


def test_with_no_records_it_reports_the_shipped_ones_and_leaves_them_alone(project, labkit, monkeypatch):
    shipped = project.root / "site/labkit/shipped"
    store_record(shipped / "results", make_record(8.25))
    monkeypatch.setattr(places, "_PACKAGE", shipped.parent)
    before = snapshot(shipped)
    code, _, err = labkit("report")
    assert code == 0 and "came with labkit" in err
    text = Page((project.results / "report.html").read_text()).text
    assert "8.25" in text and "none was measured on this machine" in text
    assert labkit("report", "--out", shipped / "results/report.html").code == 2
    assert snapshot(shipped) == before and list(snapshot(project.results)) == ["report.html"]


@both
def test_a_row_reads_the_same_whatever_stands_above_it_and_always_names_its_claim(store, read, format):
    hint = Documented(1.0, "hint", "A guide")
    cold, warm, hot = (
        make_claim(value, id, statement=f"Reads when {id}", headline=False, documented=hint, method="Events")
        for id, value in {"cold": 7.0, "warm": 5.0, "hot": 1.0}.items()
    )
    found = []
    for order in ([cold, warm, hot], [hot, warm, cold], [warm]):
        store(make_record(make_claim(), *order))
        found.append([row for row in read(format).rows if "Reads when warm" in " ".join(row)])
    assert found[0] == found[1] == found[2]
    # Once where the card and the documentation part, and once under its lab.
    assert [" ".join(row).count("warm") for row in found[0]] == [2, 2]


@both
def test_nvidias_statement_and_our_note_on_it_stand_in_different_cells(store, read, format):
    stated = Documented(1, "guarantee", "Guide", says="It is one.", remark="It may mean two.")
    store(make_record(make_claim(2, documented=stated, note="on a warm card")))
    row = next(row for row in read(format).rows if any("Expected: 1" in cell for cell in row))
    assert not any("mean two" in cell or "warm card" in cell for cell in row if "It is one." in cell)
    assert any("It may mean two" in cell and "on a warm card" in cell for cell in row)


@both
def test_a_run_with_other_parameters_stands_under_its_lab(project, store, read, format):
    store(make_record(1.0))
    custom = make_record(make_claim(7.5, statement="On a public set"), parameters={"calls": "set.json"})
    store_record(project.results / "custom/demo-1234abcd", custom)
    page = read(format)
    assert "7.5" in " ".join(page.row("On a public set")) and 'with calls = "set.json"' in page.text
    assert page.text.index("On a public set") < page.text.index("documentation part")


def test_a_term_is_linked_once_to_its_meaning_and_never_inside_a_word():
    parts = with_terms("A tail launch beats a tail, and tail launches are detailed")
    assert "".join(part for part, _ in parts) == "A tail launch beats a tail, and tail launches are detailed"
    assert [(part, term.anchor) for part, term in parts if term] == [
        ("tail launch", "term-tail-launch"),
        ("tail", "term-tail"),
    ]
    rows = [
        line for line in (CHECKOUT / "docs/glossary.md").read_text().splitlines() if line.startswith("| *")
    ]
    assert len({term.anchor for term in glossary()}) == len(rows) > 20

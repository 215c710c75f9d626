"""Real JupyterLab in headless Chromium. Set LABKIT_SCREENSHOTS to a folder to keep a picture of each test."""

import json
import os
import re
import secrets
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest
from playwright.sync_api import expect

from labkit.gpu.card import driver_installed
from labkit.notebook.document import labs_in
from tests.conftest import CHECKOUT, snapshot, write_notebook
from tests.release.browser import chromium

LIVE = driver_installed()
PATIENCE_S = 180
SETTINGS = {
    # Otherwise only the cells on screen are in the page.
    "notebook-extension/tracker": {"windowingMode": "none"},
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
}
WAITS_FOR_A_FILE = """
    import os, time
    from labkit.lab.interactive import ProgressLine

    print("before")
    with ProgressLine("sweep", 4) as line:
        while not os.path.exists("enough"):
            time.sleep(0.05)
            line.advance()
    print("after")
"""


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("project")
    for folder in ("labs", "docs", "results"):
        shutil.copytree(CHECKOUT / folder, root / folder)
    for path in root.glob("labs/*.ipynb"):  # so that whatever is displayed was computed here
        notebook = json.loads(path.read_text(encoding="utf-8"))
        for cell in (cell for cell in notebook["cells"] if cell["cell_type"] == "code"):
            cell.update(outputs=[], execution_count=None)
        path.write_text(json.dumps(notebook))
    return root


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def server(browser, root, tmp_path_factory):
    home, token = tmp_path_factory.mktemp("jupyter"), secrets.token_hex()
    folders = ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR")
    folders += ("JUPYTERLAB_SETTINGS_DIR", "JUPYTERLAB_WORKSPACES_DIR")
    environment = {**os.environ, **{name: str(home / name) for name in folders}}
    environment |= {"JUPYTER_TOKEN": token, "PYTHONPATH": str(CHECKOUT)}
    environment |= {"PATH": os.defpath, "SHELL": "/bin/bash", "HOME": str(home)}  # as with no venv activated
    environment["XDG_CACHE_HOME"] = os.environ.get("XDG_CACHE_HOME", str(Path.home() / ".cache"))
    for plugin, values in SETTINGS.items():
        path = home / f"JUPYTERLAB_SETTINGS_DIR/@jupyterlab/{plugin}.jupyterlab-settings"
        path.parent.mkdir(parents=True)
        path.write_text(json.dumps(values))
    command = [
        sys.executable,
        "-m",
        "labkit",
        "jupyter",
        "--",
        "--no-browser",
        "--allow-root",
        "--ip=127.0.0.1",
    ]
    command += ["--port=0", "--expose-app-in-browser", "--LabApp.extension_manager=readonly"]
    command += ["--ServerApp.jpserver_extensions=jupyter_lsp=False"]
    log = home / "log"
    with (
        log.open("w") as sink,
        subprocess.Popen(command, cwd=root, env=environment, stdout=sink, stderr=sink) as child,
    ):
        try:
            deadline = time.monotonic() + PATIENCE_S
            while not (address := re.search(r"http://127\.0\.0\.1:[1-9]\d*/lab[^?\s]*", log.read_text())):
                assert child.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.1)
            yield f"{address[0]}?token={token}"
        finally:
            child.terminate()
            with suppress(subprocess.TimeoutExpired):
                child.wait(20)
            child.kill()


@pytest.fixture(scope="module")
def page(browser, server):
    page = browser.new_page(viewport={"width": 1280, "height": 1000})
    page.set_default_timeout(PATIENCE_S * 1000)
    page.goto(server)
    page.get_by_role("heading", name="Start here").wait_for()
    return page


class Tab:
    """A notebook, worked through the file browser, the menus and the keyboard."""

    def __init__(self, page, filename):
        self.page = page
        page.locator(".jp-DirListing-item", has_text=filename).dblclick()
        page.wait_for_function(
            """name => {
                const tab = jupyterapp.shell.currentWidget, kernel = tab?.sessionContext?.session?.kernel;
                return tab?.title.label.endsWith(name) && kernel?.status == "idle";
            }""",
            arg=filename,
        )
        self.panel = page.locator("#" + page.evaluate("jupyterapp.shell.currentWidget.id"))

    def start_all(self):
        self.page.get_by_role("menuitem", name="Run", exact=True).click()
        self.page.locator(".lm-Menu-item[data-command='runmenu:run-all']").click()

    def run_all(self):
        """The text of every output, once the cells have run or one has failed."""
        before = self.panel.locator(".jp-CodeCell .jp-InputPrompt").all_inner_texts()
        self.start_all()
        self.page.wait_for_function(
            """([panel, first]) => {
                const prompts = [...panel.querySelectorAll(".jp-CodeCell .jp-InputPrompt")];
                return prompts[0].innerText != first && !prompts.some(it => it.innerText.includes("*"));
            }""",
            arg=[self.panel.element_handle(), before[0]],
        )
        return "\n".join(self.panel.locator(".jp-OutputArea-output").all_text_contents())

    def set_parameter(self, name, value):
        self.panel.locator(".cm-line", has_text=re.compile(f"^{name} = ")).first.click()
        self.page.keyboard.press("Home")
        self.page.keyboard.press("Shift+End")
        self.page.keyboard.insert_text(f"{name} = {value}")
        self.page.keyboard.press("Escape")

    def control(self, name):
        row = self.panel.locator(".widget-hbox", has=self.page.get_by_text(name, exact=True))
        return row.locator("input, select")

    def enter(self, name, text):
        self.control(name).fill(text)
        self.control(name).press("Enter")

    @property
    def redrawn(self):
        return self.panel.locator(".redrawn")

    @property
    def errors(self):
        return self.panel.locator("[data-mime-type='application/vnd.jupyter.stderr']").all_text_contents()


@pytest.fixture
def open_tab(page, request):
    yield lambda filename: Tab(page, filename)
    if folder := os.environ.get("LABKIT_SCREENSHOTS"):
        page.screenshot(path=Path(folder, f"{request.node.name}.png"))


def test_start_here_shows_the_cards_and_results_and_links_to_every_lab(open_tab, root):
    tab = open_tab("00_start_here.ipynb")
    shown = tab.run_all()
    assert not tab.errors
    assert ("This machine's card" if LIVE else "the labs will REPLAY") in shown
    for path in root.glob("results/*/*/record.json"):
        record = json.loads(path.read_text(encoding="utf-8"))
        headline = next(claim for claim in record["claims"] if claim.get("headline"))
        assert headline["statement"] in shown and record["card"]["gpu"] in shown
    links = tab.panel.locator(".jp-MarkdownOutput a").evaluate_all("all => all.map(a => a.pathname)")
    labs = [notebook.path.name for notebook in labs_in(CHECKOUT / "labs").values()]
    assert {Path(link).name for link in links if link.endswith(".ipynb")} >= set(labs)


def test_a_lab_runs_again_after_a_parameter_is_changed(open_tab, root):
    before, tab = snapshot(root / "results"), open_tab("01_graph_loop.ipynb")
    shown = tab.run_all()
    assert not tab.errors and tab.panel.locator(".jp-RenderedImage img").count()
    assert ("Measured live on" if LIVE else "REPLAY, not measured here") in shown
    assert "For a design doc" in shown and "125 µs" not in shown
    tab.control("step_time_us").wait_for()

    tab.set_parameter("step_time_us", 125)
    assert "125 µs" in tab.run_all() and not tab.errors

    if not LIVE:
        tab.set_parameter("seed", 5)
        tab.page.evaluate("jupyterapp.commands.execute('docmanager:save').then(() => null)")
        assert '"seed = 5' in (root / "labs/01_graph_loop.ipynb").read_text(encoding="utf-8")
        tab.run_all()
        # On a busy machine, cells that reach the kernel after the first error still run, and fail too.
        assert tab.errors[0].strip() == (
            "NotRecorded: graph_loop was never recorded with seed = 5 (recorded: 0). "
            "Measuring that needs a GPU."
        )
        message = tab.panel.locator("[data-mime-type='application/vnd.jupyter.stderr']").first
        expect(message).to_be_in_viewport()
        tab.page.wait_for_timeout(1000)
        expect(message).to_be_in_viewport()
    assert snapshot(root / "results") == before


def test_controls_redraw_the_decision_for_the_readers_number_and_for_each_card(open_tab):
    tab = open_tab("02_l2_window.ipynb")
    tab.set_parameter("recorded_card", '"h200"')
    assert "recorded on NVIDIA H200" in tab.run_all() and not tab.errors
    soon = {"timeout": PATIENCE_S * 1000}

    tab.enter("bytes_per_token", "3e8")
    expect(tab.redrawn).to_contain_text("reads 300,000,000 bytes", **soon)
    assert "2,000,000,000" not in tab.redrawn.text_content() and tab.redrawn.locator("img").count() == 1
    on_top = tab.panel.locator(".jp-CodeCell .jp-OutputArea").nth(1).inner_text()
    assert "reads 2,000,000,000 bytes" in on_top and "300,000,000" not in on_top

    tab.enter("bytes_per_token", "lots")
    expect(tab.redrawn).to_contain_text("takes a number", **soon)
    assert not tab.redrawn.locator("img, table").count()

    tab.enter("bytes_per_token", "4e8")
    tab.control("recorded_card").select_option("all, side by side")
    expect(tab.redrawn.locator("img")).to_have_count(2, **soon)
    quotes = tab.redrawn.locator("blockquote").all_inner_texts()
    assert "H100" in quotes[0] and "H200" in quotes[1] and "400,000,000" in tab.redrawn.text_content()
    tab.control("recorded_card").evaluate("it => it.scrollIntoView()")


def test_the_budget_notebook_draws_the_readers_turn(open_tab):
    tab = open_tab("00_your_budget.ipynb")
    tab.run_all()
    expect(tab.redrawn).to_contain_text("the 8b shape in fp8 reads", timeout=PATIENCE_S * 1000)
    first = tab.redrawn.locator("img").get_attribute("src")
    tab.enter("model", "1b")
    tab.control("weights").select_option("int4")
    expect(tab.redrawn).to_contain_text("Measured at the 1b shape in int4", timeout=PATIENCE_S * 1000)
    assert tab.redrawn.locator("img").get_attribute("src") != first and not tab.errors


def test_labkit_is_a_command_in_a_cell_and_in_a_terminal(page, open_tab, root):
    write_notebook(root / "labs/command.ipynb", "!labkit --help")
    page.evaluate("jupyterapp.commands.execute('filebrowser:refresh')")
    assert "For maintainers" in open_tab("command.ipynb").run_all()

    page.evaluate("jupyterapp.commands.execute('terminal:create-new').then(() => null)")
    page.locator(".jp-Terminal .xterm-screen").click()
    page.wait_for_function("jupyterapp.shell.currentWidget.content.session?.connectionStatus == 'connected'")
    said = root / "said.txt"
    page.keyboard.type(f"labkit --help > {said}.draft 2>&1; mv {said}.draft {said}\n")
    deadline = time.monotonic() + PATIENCE_S
    while not said.exists() and time.monotonic() < deadline:
        page.wait_for_timeout(100)
    assert "For maintainers" in said.read_text()


def test_a_notebooks_link_opens_the_manual(page, open_tab):
    open_tab("22_budget.ipynb").panel.get_by_role("link", name="labkit budget").first.click()
    page.locator(".jp-MarkdownViewer").get_by_role("heading", level=1).wait_for()
    assert page.evaluate("jupyterapp.shell.currentWidget.context.path") == "docs/budget.md"


@pytest.mark.skipif(LIVE, reason="with a card it would be measured")
def test_a_new_lab_is_checked_and_says_what_needs_a_card(page, open_tab, root):
    subprocess.run([sys.executable, "-m", "labkit", "new", "mine"], cwd=root, check=True)
    page.evaluate("jupyterapp.commands.execute('filebrowser:refresh')")
    page.locator(".jp-DirListing-content").evaluate("list => list.scrollTop = list.scrollHeight")
    shown = open_tab("_mine.ipynb").run_all()
    assert "The reference runs" in shown and "the arguments of gather suit" in shown
    assert "need an NVIDIA GPU" in shown and "No fault was found" in shown


@pytest.mark.skipif(LIVE, reason="a replay shows it as well, and sooner")
def test_a_value_that_was_changed_and_changed_back_unseen_by_the_lab_is_still_refused(page, open_tab, root):
    opening = 'from labkit.lab import Lab\nlab = Lab("fetch_size", globals())'
    cells = (opening, "seed = 1", "derived = seed", "seed = 0", 'lab.claim("seed", "The seed", derived)')
    parameters = labs_in(root / "labs")["fetch_size"].cells[1]["text"]
    write_notebook(root / "labs/11_fetch_size.ipynb", *cells, parameters=parameters)
    tab = open_tab("11_fetch_size.ipynb")
    assert "The seed" not in tab.run_all()
    assert "cells have run with another value" in tab.errors[0]


def test_the_progress_line_comes_and_goes(page, open_tab, root):
    write_notebook(root / "labs/progress.ipynb", WAITS_FOR_A_FILE)
    page.evaluate("jupyterapp.commands.execute('filebrowser:refresh')")
    tab = open_tab("progress.ipynb")
    tab.start_all()
    outputs = tab.panel.locator(".jp-OutputArea")
    outputs.get_by_text(re.compile(r"Measuring sweep: \d+ s, round \d+ \(about 4 s")).wait_for()
    (root / "labs/enough").touch()
    outputs.get_by_text("after").wait_for()
    assert outputs.inner_text().split() == ["before", "after"]

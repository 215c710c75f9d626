"""What the manual shows works as written, and what labkit exports is in the manual."""

import ast
import pkgutil
import re
import shlex
import subprocess
from importlib import import_module

import pytest

from labkit import cli
from labkit.runner.plan import jobs
from tests.manual.examples import ON_CARD, ON_CPU, PAGES, PROGRAMS, blocks, each, run, skip_if_offline

MANUAL = "\n".join(PAGES.values())
EXPORTING = [f"labkit.{name}" for name in ("lab", "gpu", "measure", "records", "decode")]
COMMAND_LINES = sorted(
    {
        line.removesuffix("&")
        for example in blocks("sh", "console")
        for line in re.findall(r"^(?:\$ |\.venv/bin/)?labkit ([^#\n&]*)", example.text, re.MULTILINE)
    }
)


def test_the_examples_are_found():
    assert len(ON_CPU) >= 3 and len(ON_CARD) >= 3 and len(COMMAND_LINES) >= 10


@each(ON_CPU)
def test_a_program_runs(project, example):
    run(example, project.root)


@each(PROGRAMS)
def test_a_program_imports_only_exported_names(example):
    imports = (node for node in ast.walk(ast.parse(example.text)) if isinstance(node, ast.ImportFrom))
    for node in (node for node in imports if node.module.startswith("labkit.")):
        assert {alias.name for alias in node.names} <= set(import_module(node.module).__all__)


@pytest.mark.parametrize("name", sorted(set(re.findall(r"`(labkit(?:\.\w+)+)`", MANUAL))))
def test_a_dotted_name_exists(name):
    pkgutil.resolve_name(name)


@pytest.mark.parametrize("module", EXPORTING)
def test_every_exported_name_is_shown(module):
    code = re.findall(r"```.*?```|`[^`]+`", MANUAL, re.DOTALL)
    assert set(import_module(module).__all__) - set(re.findall(r"\w+", " ".join(code))) == set()


@pytest.mark.parametrize("line", COMMAND_LINES)
def test_a_command_line_parses_and_names_real_labs_and_parameters(project, monkeypatch, line):
    words, parsed = shlex.split(line), []
    monkeypatch.setattr(import_module(f"labkit.cli.{words[0]}"), "command", parsed.append)
    assert cli.main(words) == 0
    if words[0] == "run" and f"labkit new {words[-1]}" not in MANUAL:
        declared = {name for job in jobs(parsed[0].labs, []) for name in job.notebook.parameters}
        assert {name for name, _ in parsed[0].p} <= declared


@each(blocks("console"))
def test_a_transcript_shows_what_is_printed(project, labkit, example):
    lines, printed = example.text.splitlines(), ""
    for command in (line.removeprefix("$ ") for line in lines if line.startswith("$ ")):
        program, *arguments = shlex.split(command)
        if program == "labkit":
            outcome = labkit(*arguments)
            skip_if_offline(outcome.err)
            printed += outcome.out
        else:
            printed += subprocess.check_output(command, shell=True, text=True)
    assert printed.split() == " ".join(line for line in lines if not line.startswith("$ ")).split()

"""The manual's programs that open a card work as written."""

import pytest

from labkit.measure import optional
from tests.manual.examples import ON_CARD, each, run


@pytest.mark.unsanitized
@each(ON_CARD)
def test_a_program_runs_and_reports_no_broken_contract(project, capsys, example):
    if "import torch" in example.text and (reason := optional.missing("torch")):
        pytest.skip(reason)
    run(example, project.root)
    printed = capsys.readouterr().out
    assert printed
    assert "check_contracts" not in example.text or "broken" not in printed

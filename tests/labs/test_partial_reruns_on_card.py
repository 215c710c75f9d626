"""The same refusals where the tables are measured: a live Lab can be opened with any parameters."""

import pytest

from tests.labs.cells import Reader


@pytest.mark.unsanitized
@pytest.mark.parametrize("lab", ["graph_loop", "trie_mask"])
def test_live_figures_are_never_shown_under_a_new_parameter(in_labs, tmp_path, lab):
    reader = Reader(lab, in_labs, until="headline=True")
    assert (first := reader.names["lab"]).live and reader.figures_shown()
    for name in reader.notebook.parameters:
        with reader.undone():
            reader.names[name] = reader.another_value(name, tmp_path)
            assert reader.figures_shown(measuring=True) == [], name
            reader.run(reader.opening)
            assert reader.names["lab"] is not first and reader.figures_shown() == [], name

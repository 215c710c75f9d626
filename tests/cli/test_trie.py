"""A tool list through `labkit trie` and `labkit run`."""

import json
import subprocess
import sys

import numpy as np
import pytest
from scipy import stats

from labkit.decode.sampler.reference import argmax, gumbel, philox
from labkit.notebook.parameters import Parameter

PARAMETERS = """
    tools = ""  # a list (a file)
    tokenizer = ""  # a name (or a file)
    prefix = ""  # text
"""


def test_trie_prints_one_json_object(labkit, tmp_path):
    (path := tmp_path / "tools.txt").write_text("get\nget_user\nset\nget\n")
    outcome = labkit("trie", path, "--json")
    described = json.loads(outcome.out)
    prefixes = {name[:n] for name in ("get", "get_user", "set") for n in range(9)}
    assert (outcome.code, described["names"]) == (0, ["get", "get_user", "set"])
    assert (described["nodes"], described["max_children"]) == (len(prefixes), 2)


def test_a_suffix_ends_each_name_and_closes_the_prefixs_quote(labkit, tmp_path):
    (path := tmp_path / "tools.txt").write_text("get")
    assert "--suffix" in labkit("trie", path, "--prefix", '"').err
    outcome = labkit("trie", path, "--prefix", '"', "--suffix", '",', "--json")
    described = json.loads(outcome.out)
    assert (outcome.err, described["suffix"], described["max_tokens"]) == ("", '",', len('"get",'))
    assert {"fits_constant_memory", "constant_memory_bytes", "names_that_would_fit"} < set(described)


def test_a_further_page_is_a_warning_that_leaves_the_json_clean(labkit, tmp_path):
    (path := tmp_path / "reply.json").write_text('{"result": {"tools": [{"name": "a"}], "nextCursor": "2"}}')
    outcome = labkit("trie", path, "--json")
    assert json.loads(outcome.out)["names"] == ["a"]
    assert "warning" in outcome.err


@pytest.mark.parametrize("text", ["[]", '[""]', "[[-1]]"])
def test_a_faulty_list_exits_2_before_any_notebook_starts(project, labkit, live, text):
    project.lab("demo", "raise SystemExit", parameters=PARAMETERS)
    (project.root / "tools.json").write_text(text)
    assert labkit("trie", "tools.json").code == 2
    assert labkit("run", "-p", "tools", "tools.json").code == 2
    assert "none at absent.json" in labkit("run", "-p", "tools", "absent.json").err
    assert not (project.root / "runs").exists()


def test_a_file_is_recorded_by_its_contents_and_not_its_place(tmp_path):
    parameter, paths = Parameter("tools", "", "a list (a file)"), []
    for folder, text in {"a": "x", "b": "x", "c": "y"}.items():
        (tmp_path / folder).mkdir()
        paths.append(tmp_path / folder / "tools.txt")
        paths[-1].write_text(text)
    first, moved, edited = (parameter.recorded(str(path)) for path in paths)
    assert first == moved != edited
    assert str(tmp_path) not in first


def test_the_decode_parts_import_no_tensor_library():
    code = "import sys, labkit.decode; print(sorted({'torch', 'cupy', 'pandas'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_the_reference_generator_gives_random123s_known_answers():
    ones = 2**32 - 1
    assert philox((0, 0, 0, 0), 0) == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]
    assert philox((ones,) * 4, 2**64 - 1) == [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]


def test_the_reference_noise_is_gumbel():
    noise = gumbel(5, 7, 3, 9999).ravel()
    assert stats.kstest(noise, stats.gumbel_r.cdf).pvalue > 0.01
    assert stats.kstest(-noise, stats.gumbel_r.cdf).pvalue < 1e-9


def test_the_reference_argmax_skips_nan_and_breaks_ties_low():
    scores = np.array([[np.nan, 2, 2, 9], [-np.inf, np.nan, -np.inf, 9]])
    assert argmax(scores, [True, True, True, False]).tolist() == [1, -1]

"""A new lab where there is no card: what is caught, and what is said."""

import json

import pytest


@pytest.fixture
def check(project, labkit, toy):
    """Runs the template with one edit to its notebook. Gives the exit code and the row's note."""
    labkit("new", "mine")
    [path] = project.labs.glob("*_mine.ipynb")

    def run(old="", new=""):
        document = json.loads(path.read_text())
        for cell in document["cells"]:
            cell["source"] = "".join(cell["source"])
        [cell] = [cell for cell in document["cells"] if old in cell["source"]][-1:]
        cell["source"] = cell["source"].replace(old, new)
        path.write_text(json.dumps(document))
        code = labkit("run", "mine", "--replay").code
        return code, project.headlines(project.last_run)["mine"]["note"]

    return run


def test_the_untouched_template_passes_and_says_what_needs_a_card(project, check):
    code, note = check()
    row = project.headlines(project.last_run)["mine"]
    assert (code, row["verdict"], row["stale"], row["measured"]) == (0, "unsupported", "false", "")
    for part in ("mine.cu compiled", "reference of gather ran", "arguments of gather", "need an NVIDIA GPU"):
        assert part in note
    assert not project.results.exists()


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('["gather"]', '["gahter"]', 'no extern "C" kernel named gahter'),
        ("data, out, len(data), step)", "data, out, len(data))", "takes 4 arguments, not 3"),
        ("data, out, len(data), step)", "data, len(data), out, step)", "argument 2"),
        ("256, 256, data", "256, 2048, data", "1 to 1024 threads"),
        ("gpu.empty(words, np.uint32)", "gpu.empty(words, np.float32)", "an array of float32"),
        ("partial(arm, stride)", "partial(arm, stride / 1)", "the float 33.0"),
        ("* step % len(data)]", "* step]", "IndexError"),
        (
            'return {"out": out}',
            'return {"output": out}',
            "gives arrays of {'output': (1,)}, and its reference {'out'",
        ),
        ("gpu.array(host)", "gpu.arary(host)", "arary"),
        (
            "Comparison(samples)",
            "Comparison(sampels)",
            "cell 13, line 1: nothing is named sampels. Did you mean samples?",
        ),
        ("lab.decide(", "lab.decid(", "lab has no decid. Did you mean decide?"),
        ("plots.bars(", "plots.bar(", "plots has no bar"),
        ("headline=True", "head_line=True", "lab.claim: got an unexpected keyword argument 'head_line'"),
        ('decide("speedup"', 'decide("speed_up"', "there is no claim speed_up. Did you mean speedup?"),
        ('better="higher"', 'better="more"', "better is one of lower, higher, not 'more'"),
        ("headline=True", 'headline=True, documented="nothing"', "The catalogue has no nothing"),
        ("lab.finish()", "lab.finish(", "cell 13, line 4"),
    ],
)
def test_a_mistake_is_named(check, old, new, cause):
    code, note = check(old, new)
    assert code == 1 and cause in note


def test_a_check_prints_nothing_to_quote(labkit, check):
    out = labkit("run", "mine", "--replay").out
    assert "checked, but measuring it needs a card" in out and "On the no card" not in out


def test_a_driver_call_ends_the_check_without_failing_it(check):
    calling = (
        "def reads(gpu: Gpu) -> pd.DataFrame:\n    from labkit.gpu import cu\n\n    cu.cuMemAlloc(2**60)\n"
    )
    code, note = check("def reads(gpu: Gpu) -> pd.DataFrame:\n", calling)
    assert code == 0 and "need an NVIDIA GPU" in note

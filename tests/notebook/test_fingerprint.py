"""Which edits make a record stale. Each case edits a small lab, or a small stand-in for labkit."""

import json
import textwrap

import pytest

from labkit.notebook import dependencies, fingerprint
from labkit.notebook.document import Notebook
from labkit.records.staleness import stale
from tests.conftest import make_record, write_notebook

PARAMETERS = """
    size = 64  # elements
    step_time_us = 2000.0  # the reader's own
"""
CELLS = [
    "# Does it pay?",
    """
    %matplotlib inline
    from labkit.lab import Lab
    from labkit.measure import timer
    from labkit.decode import Trie
    from common.drawing import MARGIN
    from demo import claims
    from demo.inputs import LONGEST

    lab = Lab("demo", globals())
    source = lab.kernels("demo.cu")
    REPEATS = 5
    arms = {"plain": 1}
    arms["fused"] = 2
    shapes = []
    shapes.append(31 + LONGEST + Trie.DEPTH)
    colour = "red"
    """,
    '''
    def launch(gpu, n: int):
        """Start it."""
        return timer(gpu, n * REPEATS)  # one launch

    def timings(gpu):
        return [launch(gpu, size + n) for n in (*arms.values(), *shapes)]

    samples = lab.measure(timings)
    ''',
    """
    axes = lab.figure()
    axes.plot(samples, color=colour, margin=MARGIN, label="time")
    """,
    """
    share = samples.median() / step_time_us
    lab.claim("share", "Of a step", share, headline=True)
    claims.of_the_timings(lab, samples.head(12))
    lab.finish()
    """,
]
FILES = {
    "labs/demo/demo.cu": """
        #include "step.cuh"
        #include "labkit/gpu/kernels/shared.cuh"
        // Adds one.
        __global__ void add(int* x) { *x += 1; /* in place */ printf("a//b"); }
    """,
    "labs/demo/__init__.py": "",
    "labs/demo/inputs.py": "from common.filling import FILL\nLONGEST = 9",
    "labs/common/filling.py": "FILL = 7",
    "labs/common/drawing.py": "MARGIN = 4",
    "labs/demo/step.cuh": "constexpr int WIDTH = 32;",
    "labs/other/other.cu": "constexpr int OTHER = 1;",
    "labkit/gpu/kernels/shared.cuh": "constexpr int LANES = 32;",
    "labkit/measure/kernels/hold.cu": "constexpr int CAP = 100;",
    "labkit/measure/__init__.py": "from labkit.measure.timers import timer, unused",
    "labkit/measure/timers.py": '''
        """Timers."""
        WARM = 3
        def _once(gpu):
            return gpu.load("hold.cu").run(WARM)
        def timer(gpu, n) -> float:
            return min(_once(gpu) for _ in range(n))
        def unused():
            return 111
    ''',
    "labs/demo/claims.py": """
        from common.units import MICRO
        def of_the_timings(lab, table):
            lab.claim("slowest", "The slowest", table.max() * MICRO)  # a minor one
    """,
    "labs/common/units.py": "MICRO = 1e6",
    "labkit/gpu/kernels/unused.cuh": "constexpr int UNUSED = 1;",
    "labkit/gpu/kernels/walk.cuh": "constexpr int STEPS = 8;",
    "labkit/decode/__init__.py": """
        from labkit.decode.decoder import Decoder
        from labkit.decode.grammar.trie import Trie
    """,
    "labkit/decode/decoder.py": "from labkit.decode.engine import plan\nLOOP = 'tail'",
    "labkit/decode/engine/__init__.py": "",
    "labkit/decode/engine/plan.py": "RING = 48",
    "labkit/decode/grammar/__init__.py": "",
    "labkit/decode/grammar/trie.py": "from labkit.decode.model.config import VOCABULARY",
    "labkit/decode/grammar/tools.py": """
        from labkit.decode.grammar.lists.csv import ERROR
        from labkit.decode.inputs.text import LIMIT
        from labkit.decode.sizes import PAGE
    """,
    "labkit/decode/grammar/kernels/mask.cu": '#include "labkit/gpu/kernels/walk.cuh"\nint BITS = 1;',
    "labkit/decode/grammar/lists/__init__.py": "FINGERPRINTED = False",
    "labkit/decode/grammar/lists/csv.py": "ERROR = 'no header'",
    "labkit/decode/inputs/__init__.py": "FINGERPRINTED = False",
    "labkit/decode/inputs/text.py": "LIMIT = 'too long'",
    "labkit/decode/model/__init__.py": "",
    "labkit/decode/model/config.py": "VOCABULARY = 1000",
    "labkit/decode/sizes.py": "PAGE = 16",
    "labkit/gpu/scope.py": "class Gpu:\n    alignment = 256",
}


@pytest.fixture
def edited(project, monkeypatch):
    """Writes the lab with `old` replaced by `new`, in the one place where it occurs. Gives its notebook."""
    monkeypatch.setattr(dependencies, "PACKAGE", project.root / "labkit")

    def write(old="", new=""):
        assert not old or "".join([PARAMETERS, *CELLS, *FILES.values()]).count(old) == 1
        for name, text in FILES.items():
            (project.root / name).parent.mkdir(parents=True, exist_ok=True)
            (project.root / name).write_text(textwrap.dedent(text.replace(old, new)))
        cells = (cell.replace(old, new) for cell in CELLS)
        return Notebook(project.lab("01_demo", *cells, parameters=PARAMETERS.replace(old, new)))

    return write


@pytest.fixture
def stale_after(edited):
    """Records the lab, makes an edit if one is given, and looks again."""
    hashed = fingerprint.fingerprint(edited(), {"size": 64})
    record = make_record(notebook="labs/01_demo.ipynb", fingerprint=hashed, parameters={"size": 64})

    def edit(*change):
        if change:
            edited(*change)
        return stale(record)

    return edit


HARMLESS = {
    "prose": ("Does it pay?", "Is it worth it?"),
    "a plot": ('label="time"', 'label="duration"'),
    "a name that only a plot reads": ('"red"', '"blue"'),
    "a comment": ("# one launch", "# a single launch"),
    "a docstring": ("Start it.", "Start the kernel."),
    "an annotation": ("n: int", "n: float"),
    "layout": ("n * REPEATS", "(n*REPEATS),"),
    "a parameter's comment": ("# elements", "# items"),
    "an analysis parameter": ("2000.0", "50.0"),
    "a CUDA comment": ("Adds one.", "Increments."),
    "a CUDA block comment": ("in place", "where it is"),
    "CUDA indentation": ("{ *x", "{\n            *x"),
    "another lab's kernel": ("OTHER = 1", "OTHER = 2"),
    "an annotation in labkit": ("-> float", "-> int"),
    "the arithmetic behind a claim": ("median()", "mean()"),
    "a claim's wording": ("Of a step", "Of your step"),
    "a saved measuring parameter": ("size = 64", "size = 65"),
    "a magic": ("%matplotlib inline", "!nvidia-smi"),
    "a module that only a plot uses": ("MARGIN = 4", "MARGIN = 5"),
    "a name that only the analysis imports": ("import timer\n    from l", "import timer, unused\n    from l"),
    "the lab's minor claims": ("table.max()", "table.min()"),
    "what they are given": ("head(12)", "head(13)"),
    "a module that only they use": ("1e6", "1e3"),
    "a shared header that nothing includes": ("UNUSED = 1", "UNUSED = 2"),
    "a module of decode that is not imported": ("'tail'", "'while'"),
    "a sub-package that only that one imports": ("RING = 48", "RING = 24"),
    "a reader of users' files": ("too long", "too large"),
    "a reader inside a sub-package that counts": ("no header", "no heading"),
}
MATERIAL = {
    "the step": ("size + n", "size - n"),
    "a function that the step calls": ("n * REPEATS", "n + REPEATS"),
    "a constant that it reads": ("REPEATS = 5", "REPEATS = 6"),
    "an item set in place": ('["fused"] = 2', '["fused"] = 3'),
    "a list grown in place": ("append(31", "append(33"),
    "labkit code that is never reached": ("111", "222"),
    "a module of the lab": ("LONGEST = 9", "LONGEST = 8"),
    "a common module that it imports": ("FILL = 7", "FILL = 6"),
    "the kernel": ("+= 1", "+= 2"),
    "a string that looks like a comment": ("a//b", "a//c"),
    "a header beside it": ("WIDTH = 32", "WIDTH = 64"),
    "a header in labkit": ("LANES = 32", "LANES = 16"),
    "a function in labkit": ("min(", "max("),
    "a constant behind it": ("WARM = 3", "WARM = 4"),
    "a kernel behind it": ("CAP = 100", "CAP = 200"),
    "the Gpu that a step is handed": ("256", "512"),
    "the sub-package that defines an imported name": ("import PAGE", "import PAGE as SIZE"),
    "its CUDA": ("BITS = 1", "BITS = 2"),
    "a shared header that its CUDA includes": ("STEPS = 8", "STEPS = 9"),
    "a sub-package that it imports": ("VOCABULARY = 1000", "VOCABULARY = 2000"),
    "a top-level module that it imports": ("PAGE = 16", "PAGE = 32"),
}


@pytest.mark.parametrize("what", HARMLESS)
def test_this_edit_leaves_a_record_fresh(stale_after, what):
    assert not stale_after(*HARMLESS[what])


@pytest.mark.parametrize("what", MATERIAL)
def test_this_edit_makes_a_record_stale(stale_after, what):
    assert stale_after(*MATERIAL[what])


@pytest.mark.parametrize(
    ("old", "new", "changes"),
    [
        ("median()", "mean()", True),
        ("table.max()", "table.min()", True),
        ("head(12)", "head(13)", True),
        ("1e6", "1e3", True),
        ("# a minor one", "# a lesser one", False),
        ('label="time"', 'label="duration"', False),
        ("MARGIN = 4", "MARGIN = 5", False),
    ],
)
def test_the_analysis_hash_follows_claims_into_the_labs_modules(edited, old, new, changes):
    before = fingerprint.analysis_hash(edited())
    assert (fingerprint.analysis_hash(edited(old, new)) != before) == changes


def test_a_module_that_measures_for_its_notebook_is_fingerprinted(project):
    cells = "from demo import sweep", "table = sweep.run(lab, a)", "print(b)"
    path = project.lab("demo", *cells, parameters="a = 1\nb = 2")
    (project.labs / "demo").mkdir()
    hashes = set()
    for rounds in (3, 4):
        (project.labs / "demo/sweep.py").write_text(f"def run(lab, n): return lab.measure(step, n, {rounds})")
        hashes.add(fingerprint.fingerprint(Notebook(path), {}))
    assert len(hashes) == 2
    assert Notebook(path).measuring_parameters == ["a"]


def test_outputs_and_renumbering_leave_it_fresh_but_a_lost_notebook_does_not(stale_after, project):
    path = (project.labs / "01_demo.ipynb").rename(project.labs / "07_demo.ipynb")
    document = json.loads(path.read_text())
    document["cells"][-1]["outputs"] = [{"output_type": "stream", "name": "stdout", "text": "8.4"}]
    path.write_text(json.dumps(document))
    assert not stale_after()
    path.rename(project.labs / "07_another.ipynb")
    assert stale_after()


@pytest.mark.parametrize(
    ("code", "measuring"),
    [
        ("lab.measure(step, a)\nlab.claim('x', 'X', b)", ["a"]),
        ("twice = 2 * a\nlab.measure(step, twice)", ["a"]),
        ("def step(gpu, b=1):\n    return a + b\nlab.measure(step)", ["a"]),
        ("def sweep(n):\n    return lab.measure(step, n)\nsweep(b)", ["b"]),
        ("lab.measure(step, [a for a in range(3)])", []),
        ("lab.measure(step, [a for a in range(a)])", ["a"]),
        ("lab.measure(step, [a for a in range(b)], a)", ["a", "b"]),
        ("for n in range(a):\n    lab.measure(step, n)", ["a"]),
        ("lab.verify(subject(b))", ["b"]),
    ],
)
def test_a_parameter_is_a_measuring_one_when_a_step_can_see_it(tmp_path, code, measuring):
    notebook = Notebook(write_notebook(tmp_path / "demo.ipynb", code, parameters="a = 1\nb = 2"))
    assert notebook.measuring_parameters == measuring


@pytest.mark.parametrize(
    "cell",
    [
        "%%time\nlab.measure(step, a, 1)",
        "%time samples = lab.measure(step, a, 1)",
        "if True:\n    !nvidia-smi\n    lab.measure(step, a, 1)",
        "cards = !nvidia-smi -L\nlab.measure(step, a, 1)",
        "here = %pwd\nlab.measure(step, a, 1)",
        "lab.measure?\nlab.measure(step, a, 1)",
        "%pwd\nlab.measure(step, a\n    % 1)",
        "lab.measure(step, a\n    % 1)",
    ],
)
def test_ipythons_syntax_hides_no_measurement(tmp_path, cell):
    before, after = (
        Notebook(write_notebook(tmp_path / f"{n}.ipynb", cell.replace("1)", f"{n})"), parameters="a = 1"))
        for n in (1, 2)
    )
    assert before.measuring_parameters == ["a"]
    assert fingerprint.fingerprint(before, {}) != fingerprint.fingerprint(after, {})


def test_a_measuring_parameters_value_is_part_of_the_hash(project):
    notebook = Notebook(project.lab("demo", *CELLS, parameters=PARAMETERS))
    assert fingerprint.fingerprint(notebook, {"size": 64}) != fingerprint.fingerprint(notebook, {"size": 65})

"""The commands, flags, parameters and names of the last release still work. These lists only ever grow."""

import inspect
import json
from importlib import import_module
from pathlib import Path

import pytest

from labkit import cli, moved
from labkit.errors import UsageError
from labkit.lab import Lab
from labkit.records.table import COLUMNS, check_replaceable
from labkit.runner.plan import jobs
from tests.conftest import CHECKOUT

#: By lab and name: the default, and then the limits.
PARAMETERS = json.loads(Path(__file__).with_name("parameters.json").read_text())
NAMES = {
    "lab": "Lab NoRecord",
    "errors": "LabkitError Unsupported UsageError WrongResult",
    "plots": "COLOURS bars figure legend limit lines use_style",
    "gpu": "CompileError CudaError DeviceArray Gpu Launch MappedArray Source cu refusal",
    "gpu.l2": "SetAsideRefused set_aside",
    "measure": "INTEGER_WAIVERS Comparison Estimate Hold Subject Timer Values Within check_contracts "
    "elapsed_us evictor expect_equal graph_timer held_timer interleave median_interval summarise wall_timer",
    "records": "Documented Prior load_results",
    "decode": "DEAD_END FINISHED Checkpoint Decoder Reply Sampler Tools Trie WeightsUnavailable "
    "load_checkpoint load_tools",
}
LAB_METHODS = {
    "kernels": "filename",
    "measure": "step args kwargs",
    "recall": "lab",
    "verify": "subjects seed",
    "claim": "id statement measured unit headline documented prior driver_reported clock better slack method "
    "inconclusive note",
    "unsupported": "id statement reason optional",
    "decide": "claim subject condition quantity better against",
    "require": "condition reason headline",
    "figure": "columns options",
    "show": "table",
    "finish": "",
}
CALLS = [
    "run a b.ipynb -p x 1 -p y 2 --live --results r --device 1 --timeout 5",
    "run --replay --card h200",
    "list",
    "publish",
    "publish runs/1",
    "report --results r --format md --out -",
    "report --format html",
    "doctor --device 1",
    "init",
    "init folder",
    "new name",
    "compare a b --tolerance 5%",
    "spread a b --results r",
    "trie f --tokenizer t --prefix p --end-token 1 --end-token 2 --json",
]
HEADER = (
    "lab,claim,headline,statement,unit,documented,documented_as,source,prior,prior_source,driver_reported,"
    "measured,ci_low,ci_high,verdict,gpu,driver,recorded_at,stale,note,flags,method,clock,better,tolerance,card"
)


@pytest.mark.parametrize("module", NAMES)
def test_the_stable_names_import(module):
    assert set(NAMES[module].split()) <= set(dir(import_module(f"labkit.{module}")))


@pytest.mark.parametrize("method", LAB_METHODS)
def test_a_labs_methods_take_the_same_arguments_in_the_same_order(method):
    released = ["self", *LAB_METHODS[method].split()]
    now = list(inspect.signature(getattr(Lab, method)).parameters.values())
    assert [parameter.name for parameter in now[: len(released)]] == released
    assert all(parameter.default is not parameter.empty for parameter in now[len(released) :])


def test_an_earlier_name_gives_the_very_module_or_file():
    assert all(import_module(old) is import_module(new) for old, new in moved.MODULES.items())
    assert all((CHECKOUT / new).is_file() for new in moved.KERNELS.values())


@pytest.mark.parametrize("call", CALLS)
def test_a_command_line_parses(monkeypatch, call):
    monkeypatch.setattr(import_module(f"labkit.cli.{call.split()[0]}"), "command", lambda args: 7)
    assert cli.main(call.split()) == 7


@pytest.mark.parametrize("lab", PARAMETERS)
def test_a_lab_takes_its_parameters_with_the_same_defaults_and_limits(project, lab):
    stated = PARAMETERS[lab]
    defaults = [
        (name, text if isinstance(text, str) else json.dumps(text)) for name, (text, *_) in stated.items()
    ]
    planned = jobs([lab], defaults)
    assert not any(job.overrides for job in planned)
    for name, (_, *limits) in stated.items():
        for parameter in filter(
            None, (job.notebook.parameters.get(name) for job in planned) if limits else ()
        ):
            assert parameter.convert(limits[0]) != parameter.convert(limits[1])
            with pytest.raises(UsageError, match=f"{name} must be from"):
                parameter.convert("1e18")


def test_the_tables_columns_come_first_and_a_released_folder_counts_as_labkits_own(tmp_path):
    (tmp_path / "results.csv").write_text(HEADER + "\n")
    (tmp_path / "README.md").write_text(
        "# Results\n\nGenerated from the records in this folder; do not edit."
    )
    check_replaceable(tmp_path)
    assert ",".join(COLUMNS).startswith(HEADER + ",")

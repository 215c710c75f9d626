"""`labkit doctor`: its judgement on made-up facts, and the command on broken installations."""

import json
import os
import shutil
import subprocess
import sys
from importlib import metadata

import pytest
from cuda.bindings.driver import CUresult

from labkit.cli.doctor import with_software
from labkit.errors import UsageError
from labkit.gpu.card import driver_installed
from labkit.notebook.document import Notebook, labs_in
from labkit.notebook.needs import Needs
from labkit.notebook.places import shipped
from labkit.runner import diagnosis, probe
from labkit.runner.diagnosis import Machine
from tests.conftest import CHECKOUT, snapshot
from tests.gpu.test_driver_errors import DRIVER

no_driver = pytest.mark.skipif(driver_installed(), reason="needs a machine without an NVIDIA driver")
needs_cc = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
H200 = json.loads((CHECKOUT / "tests/stored/format_2/h200/tree_mask/record.json").read_text())["card"]
GIB = 2**30


def machine(card=(), **stages):
    extra = {"free_bytes": 139 * GIB, "shared_bytes": 227 * 1024, "mig": False, "utilisation": 0}
    facts = {
        "driver": {"installed": True, "cuda": 13000, "status": 0, "cards": [H200["gpu"], "NVIDIA L4"]},
        "bindings": {"bindings": "13.3.1", "core": "1.2.0"},
        "nvrtc": {"version": "13.0", "path": "libnvrtc.so.13"},
        "headers": {"path": "include"},
        "card": H200 | extra | dict(card),
        "load": {"lost_to_others": 0.0, "flags": []},
    }
    return Machine(facts | stages, packages={"numpy": "2.0", "torch": "2.13.0+cpu"})


def declaring(project, name, needs):
    path = project.lab(name, "pass")
    document = json.loads(path.read_text())
    document["metadata"]["labkit"] = {"needs": needs}
    path.write_text(json.dumps(document))
    return Notebook(path)


def line(out, subject):
    return next(text for text in out.splitlines() if text.strip().startswith(subject))


@pytest.mark.parametrize(
    ("needs", "card", "state", "words"),
    [
        ({"sm": 90, "memory_gib": 139, "shared_kib": 227, "set_aside": True}, {}, "runs", ""),
        ({}, {"sm": 75}, "will not run", "sm_80 or later, and this is sm_75"),
        ({"some_rows": {"sm": 90}}, {"sm": 89}, "runs in part", "Some rows need sm_90"),
        ({"some_rows": {"shared_kib": 227}}, {"shared_bytes": 101376}, "runs in part", "this card has 99"),
        ({"memory_gib": 7}, {"free_bytes": 2 * GIB}, "will not run", "end the other work"),
        ({"memory_gib": 7}, {"free_bytes": 5 * GIB, "memory_bytes": 6 * GIB}, "will not run", "larger card"),
        ({"set_aside": True}, {"mig": True}, "will not run", "MIG"),
        ({"set_aside": True}, {"mig": None, "gpu": "NVIDIA H200 MIG 1g.18gb"}, "will not run", "MIG"),
        ({"set_aside": True}, {"mps": True}, "will not run", "outside MPS"),
        ({"set_aside": True}, {"max_persisting_l2_bytes": 0}, "will not run", "reports none"),
        ({}, {"mig": True, "mps": True}, "runs", ""),
        ({"packages": ["numpy", "a[b]"]}, {}, "will not run", "pip install 'a[b]'"),
        ({"some_rows": {"packages": ["torch"]}}, {}, "runs in part", "a CUDA build of torch"),
        ({"model": "some/model"}, {}, "runs", "hf download some/model"),
    ],
)
def test_a_lab_is_judged_by_what_it_declares(needs, card, state, words):
    found = diagnosis.outlook(Needs.read(needs, "needs"), machine(card))
    assert found.state == state
    assert len(found.notes) == bool(words) and words in "".join(found.notes)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("STUB_LIBRARY", "stubs"),
        ("NO_DEVICE", "CUDA_VISIBLE_DEVICES"),
        ("SYSTEM_NOT_READY", "fabricmanager"),
        ("SYSTEM_DRIVER_MISMATCH", "Reboot"),
        ("COMPAT_NOT_SUPPORTED_ON_DEVICE", "compat"),
        ("MPS_CONNECTION_FAILED", "MPS"),
        ("UNKNOWN", "nvidia-smi"),
    ],
)
def test_each_refusal_of_the_driver_has_its_remedy(name, words):
    status = int(getattr(CUresult, f"CUDA_ERROR_{name}"))
    check = diagnosis.driver(machine(driver={"installed": True, "cuda": 13000, "status": status}))
    assert check.state == "PROBLEM" and words in check.remedy


@pytest.mark.parametrize(
    ("facts", "code", "subject", "words"),
    [
        (machine(), 0, "card 1", "NVIDIA L4: check it with --device 1"),
        (machine(), 0, "driver", f"{H200['driver']}, supports CUDA 13.0"),
        (machine({"mig": None, "utilisation": None}), 0, "MIG", "NVML does not say"),
        (machine(load={"lost_to_others": 0.5, "flags": ["busy"]}), 0, "other load", "busy: a test kernel"),
        (machine(load={"error": "no image"}), 1, "other load", "no image"),
        (machine(bindings={"bindings": "12.9.0", "core": "1.0"}), 1, "bindings", "need 13.3"),
        (machine({"sm": 75}), 1, "demo", "will not run"),
        (machine(), 0, "misspelt.ipynb", "has no key 'memory'"),
    ],
)
def test_what_is_printed_and_the_exit_code(project, labkit, monkeypatch, facts, code, subject, words):
    labs = {
        "demo": Notebook(project.lab("demo", "pass")),
        "bad": declaring(project, "misspelt", {"memory": 1}),
    }
    monkeypatch.setattr("labkit.cli.doctor.examine", lambda device: facts)
    monkeypatch.setattr("labkit.cli.doctor.known_labs", lambda: labs)
    outcome = labkit("doctor")
    assert outcome.code == code and words in line(outcome.out, subject)


@pytest.mark.parametrize(
    "needs", [[], {"sm": "90"}, {"sm": True}, {"packages": "torch"}, {"some_rows": {"packages": [1]}}]
)
def test_a_faulty_declaration_names_its_notebook(project, needs):
    with pytest.raises(UsageError, match=r"demo\.ipynb: labkit\.needs.* must be"):
        _ = declaring(project, "demo", needs).needs


def test_the_shipped_declarations_can_be_read():
    assert min(notebook.needs.sm for notebook in labs_in(shipped() / "labs").values()) == 80


def test_packages_and_a_whole_cached_model_are_found(project, monkeypatch):
    notebook = declaring(project, "demo", {"model": "a/b", "packages": ["numpy[x]>=2", "not-installed-here"]})
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(project.root))
    files = project.root / "models--a--b/snapshots" / ("0" * 40)
    files.mkdir(parents=True)
    (project.root / "models--a--b/refs").mkdir()
    (project.root / "models--a--b/refs/main").write_text(files.name)
    for name in ("config.json", "tokenizer.json", "model.safetensors"):
        assert not with_software(machine(), notebook).models
        (files / name).write_text("{}")
    found = with_software(machine(), notebook)
    assert (found.models, found.packages) == ({"a/b"}, {"numpy[x]>=2": metadata.version("numpy")})


@no_driver
def test_with_no_gpu_it_says_what_works_and_writes_nothing(project, labkit):
    code, out, err = labkit("doctor")
    assert (code, err, snapshot(project.root)) == (0, "", {})
    assert metadata.version("cuda-bindings") in line(out, "bindings")
    assert "compiles a kernel" in line(out, "NVRTC") and " ok " in line(out, "headers")
    assert "timers" in line(out, "labkit run --replay") and "labkit report" in out and "labkit trie" in out
    assert labkit("doctor", "--device", -1).code == 2


@pytest.mark.parametrize(
    ("fault", "subject", "words", "remedy"),
    [
        ("sys.modules['cuda.bindings'] = None", "bindings", "cuda.bindings", "cuda-python"),
        ("import cuda.bindings.nvrtc as n; n.nvrtcVersion = os.abort", "NVRTC", "signal 6", "cuda-toolkit"),
        (
            "import cuda.pathfinder as p; p.find_nvidia_header_directory = lambda name: None",
            *("headers", "cudart or cccl", "cuda-toolkit"),
        ),
    ],
)
def test_a_broken_toolchain_is_named(project, labkit, monkeypatch, fault, subject, words, remedy):
    limit = "resource.setrlimit(resource.RLIMIT_CORE, (0, 0))"
    (project.root / "sitecustomize.py").write_text(f"import os, resource, sys\n{limit}\n{fault}")
    monkeypatch.setenv("PYTHONPATH", str(project.root), prepend=os.pathsep)
    code, out, err = labkit("doctor")
    assert (code, err) == (1, "")
    assert "PROBLEM" in line(out, subject) and words in line(out, subject)
    assert remedy in out and "--replay" not in out


@no_driver
def test_a_library_that_does_not_load_is_not_taken_for_no_driver(project, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(project.root))
    (project.root / "libcuda.so.1").write_text("not a library")
    check = diagnosis.driver(Machine(probe.ask(["driver"], 0)))
    assert check.state == "PROBLEM" and "does not load" in check.found


@no_driver
@needs_cc
def test_an_old_driver_exits_1_with_the_branch_to_install(project, labkit, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(project.root))
    options = ["-DSTATUS=0", "-DVERSION=12040", "-o", "libcuda.so.1"]
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", *options], input=DRIVER, text=True, check=True)
    code, out, _ = labkit("doctor")
    assert code == 1 and "supports CUDA 12.4" in line(out, "driver") and "branch 580" in out
    assert "--replay" in out or "Mend the driver first" in out


def test_a_stage_that_hangs_is_given_up(project, monkeypatch):
    (project.root / "sitecustomize.py").write_text("import time; time.sleep(60)")
    monkeypatch.setenv("PYTHONPATH", str(project.root))
    monkeypatch.setattr(probe, "TIMEOUT_S", 0.2)
    assert probe.ask(["driver", "card"], 0) == {"driver": {"error": "no answer within 0.2 s"}}


@pytest.mark.parametrize(
    ("program", "noted"), [("/another/env/bin/python", True), (sys.executable, False), ("python", False)]
)
def test_a_python3_kernel_of_another_environment_is_explained(project, labkit, monkeypatch, program, noted):
    (spec := project.root / "jupyter/kernels/python3/kernel.json").parent.mkdir(parents=True)
    spec.write_text(json.dumps({"argv": [program], "display_name": "Theirs", "language": "python"}))
    monkeypatch.setenv("JUPYTER_PATH", str(project.root / "jupyter"))
    monkeypatch.setattr("labkit.cli.doctor.examine", lambda device: machine())
    monkeypatch.setattr("labkit.cli.doctor.known_labs", lambda: {"a": Notebook(project.lab("a", "pass"))})
    code, out, _ = labkit("doctor")
    assert code == 0 and (f"python3 kernel is {program}" in out) == ("make jupyter" in out) == noted


def test_a_labs_name_is_shown_and_not_obeyed(project, labkit, monkeypatch):
    project.lab("a\x1b[2J", "pass")
    monkeypatch.setattr("labkit.cli.doctor.examine", lambda device: machine())
    out = labkit("doctor").out
    assert r"a\x1b[2J" in out and "\x1b" not in out

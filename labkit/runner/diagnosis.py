"""What a machine's facts mean for the labs. Pure: `probe` and `doctor` gather the facts."""

import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal

from labkit.notebook.needs import Needs
from labkit.runner.probe import Fact

_GIB = 2**30
_BINDINGS = "pip install --force-reinstall 'cuda-python>=13.3,<14'"
_TOOLKIT = "pip install --force-reinstall 'cuda-toolkit[nvrtc,cudart,cccl,crt]==13.0.*'"
_UPDATE = "Install an NVIDIA driver of branch 580 or later."
_REPAIR = "Check nvidia-smi. If that fails too, reboot or reinstall the driver."
_REFUSALS = {  # cuInit's statuses, from cuda.h
    34: ("is the toolkit's stub", "Take the stubs folder off LD_LIBRARY_PATH."),
    100: ("sees no card", "Check nvidia-smi and CUDA_VISIBLE_DEVICES; start a container with --gpus."),
    802: ("is not ready", "On a host with NVSwitch, start nvidia-fabricmanager."),
    803: ("differs from its kernel module", "Reboot. In a container, use the host's libcuda."),
    804: ("is a compatibility library that this card cannot use", "Take cuda/compat off the library path."),
    805: ("cannot reach the MPS server", "Start the MPS daemon, or unset CUDA_MPS_PIPE_DIRECTORY."),
}


@dataclass(frozen=True)
class Machine:
    facts: Mapping[str, Fact]  # by stage; a stage that was never reached is absent
    device: int = 0
    wsl: bool = False
    packages: Mapping[str, str] = field(default_factory=dict)  # versions of those installed, by requirement
    models: frozenset[str] = frozenset()  # those on disk

    def passed(self, stage: str) -> bool:
        return stage in self.facts and "error" not in self.facts[stage]

    @property
    def mig(self) -> bool:
        return bool(self.facts["card"]["mig"]) or " MIG " in self.facts["card"]["gpu"]


@dataclass(frozen=True)
class Check:
    subject: str
    state: Literal["ok", "note", "PROBLEM"]
    found: str
    remedy: str = ""


@dataclass(frozen=True)
class Outlook:
    state: Literal["runs", "runs in part", "will not run"]
    notes: tuple[str, ...] = ()


def toolchain(machine: Machine) -> Iterator[Check]:
    for stage, subject, remedy, found in (
        ("bindings", "bindings", _BINDINGS, "cuda-bindings {bindings}, cuda-core {core}"),
        ("nvrtc", "NVRTC", _TOOLKIT, "{version}, compiles a kernel ({path})"),
        ("headers", "headers", _TOOLKIT, "compile ({path})"),
    ):
        fact = machine.facts.get(stage)
        if fact is None:
            yield Check(subject, "note", "not checked")
        elif "error" in fact:
            # Compiling calls into the driver where there is one, and a broken one can take it down.
            if driver(machine).state == "PROBLEM":
                remedy = f"Mend the driver first. If this remains: {remedy}"
            yield Check(subject, "PROBLEM", fact["error"], remedy)
        elif stage == "bindings" and not (13, 3) <= tuple(map(int, fact[stage].split(".")[:2])) < (14,):
            yield Check(
                subject, "PROBLEM", f"{found.format(**fact)}; the labs need 13.3 or a later 13", remedy
            )
        else:
            yield Check(subject, "ok", found.format(**fact))


def driver(machine: Machine) -> Check:
    fact = machine.facts["driver"]
    on_wsl = " Under WSL that is the Windows driver; install none inside Linux." if machine.wsl else ""
    if "error" in fact:
        return Check("driver", "PROBLEM", f"installed, but does not load: {fact['error']}", _REPAIR + on_wsl)
    if not fact["installed"]:
        remedy = "Measuring needs an NVIDIA card, and a driver of branch 580 or later."
        return Check("driver", "note", "none installed (no libcuda.so.1)", remedy + on_wsl)
    if status := fact["status"]:
        what, remedy = _REFUSALS.get(status, ("does not start", _REPAIR))
        return Check("driver", "PROBLEM", f"{what} (cuInit returned {status})", remedy + on_wsl)
    supports = f"supports CUDA {fact['cuda'] // 1000}.{fact['cuda'] % 1000 // 10}"
    if fact["cuda"] < 13000:
        return Check("driver", "PROBLEM", f"{supports}, and the labs need 13.0", _UPDATE + on_wsl)
    release = machine.facts.get("card", {}).get("driver", "unknown")
    return Check("driver", "ok", supports if release == "unknown" else f"{release}, {supports}")


def cards(machine: Machine) -> Iterator[Check]:
    card = machine.facts.get("card", {})
    for index, name in enumerate(machine.facts["driver"].get("cards", [])):
        subject = f"card {index}"
        if index != machine.device:
            yield Check(subject, "note", f"{name}: check it with --device {index}")
        elif not card:
            yield Check(subject, "note", f"{name}: not opened")
        elif "error" in card:
            remedy = "Check nvidia-smi: the card may be full, or held in exclusive mode by another process."
            yield Check(subject, "PROBLEM", f"{name} does not open: {card['error']}", remedy)
        else:
            sizes = (
                f"sm_{card['sm']}, {card['multiprocessors']} SMs, {card['l2_bytes'] / 2**20:g} MiB of L2, "
                f"{card['free_bytes'] / _GIB:.1f} of {card['memory_bytes'] / _GIB:.1f} GiB free"
            )
            yield Check(subject, "ok", f"{name}: {sizes}")


def sharing(machine: Machine) -> Iterator[Check]:
    """Checks for whatever stands between a lab and the whole card."""
    if machine.passed("card"):
        card = machine.facts["card"]
        if machine.mig:
            yield Check("MIG", "note", "on: figures describe this slice, not the card")
        else:
            yield Check(
                "MIG", "ok", "off" if card["mig"] is not None else "no sign of it (NVML does not say)"
            )
        if card["mps"]:
            yield Check("MPS", "note", "on: other clients can slow a lab without being noticed")
        else:
            yield Check("MPS", "ok", "off")
    if machine.wsl:
        yield Check(
            "WSL", "note", "yes: launches pass through Windows, so host timings are not native Linux's"
        )
    else:
        yield Check("WSL", "ok", "no")
    if "load" in machine.facts:
        yield _load(machine.facts["load"], machine.facts["card"]["utilisation"])


def _load(load: Fact, utilisation: int | None) -> Check:
    if "error" in load:
        return Check("other load", "PROBLEM", f"a test kernel did not run: {load['error']}", _REPAIR)
    found = f"a test kernel lost {load['lost_to_others']:.1%} of its time to other work"
    if utilisation is not None:
        found += f"; utilisation was {utilisation}%"
    if flags := ", ".join(load["flags"]):
        remedy = "Records will be flagged so. Wait until nvidia-smi shows the card idle, or use another."
        return Check("other load", "note", f"{flags}: {found}", remedy)
    return Check("other load", "ok", found)


def checks(machine: Machine) -> list[Check]:
    return [*cards(machine), driver(machine), *toolchain(machine), *sharing(machine)]


def outlook(needs: Needs, machine: Machine) -> Outlook:
    """Predicts whether a lab with these needs will run, on a machine whose card has opened."""
    if lacks := tuple(_lacks(needs, machine)):
        return Outlook("will not run", tuple(f"Needs {lack}" for lack in lacks))
    rows = needs.some_rows
    notes = [f"Some rows need {lack}" for lack in _lacks(rows, machine)] if rows else []
    downloads = [
        f"{model} is not on this machine, and the first run downloads it. With no network, "
        f"run `hf download {model}` elsewhere and copy the Hugging Face cache here."
        for model in (needs.model, rows.model if rows else "")
        if model and model not in machine.models
    ]
    return Outlook("runs in part" if notes else "runs", (*notes, *downloads))


def _lacks(needs: Needs, machine: Machine) -> Iterator[str]:
    card = machine.facts["card"]
    if card["sm"] < needs.sm:
        yield f"sm_{needs.sm} or later, and this is sm_{card['sm']}: use a newer card."
    if card["shared_bytes"] < needs.shared_kib * 1024:
        has = f"this card has {card['shared_bytes'] / 1024:g}"
        yield f"{needs.shared_kib:g} KiB of shared memory a block, and {has}: use a card with more."
    if card["free_bytes"] < needs.memory_gib * _GIB:
        fits = card["memory_bytes"] > (needs.memory_gib + 1) * _GIB  # a context takes some too
        remedy = "end the other work on the card" if fits else "use a larger card"
        has = f"{card['free_bytes'] / _GIB:.1f} are free"
        yield f"{needs.memory_gib:g} GiB, and {has}: {remedy}, or set smaller sizes with -p."
    if needs.set_aside:
        if machine.mig:
            yield "an L2 set-aside, which MIG disables: use a whole card."
        elif card["mps"]:
            yield "an L2 set-aside, which MPS fixes when its server starts: run outside MPS."
        elif not card["max_persisting_l2_bytes"]:
            yield "an L2 set-aside, and this card reports none: use another card."
    if absent := [name for name in needs.packages if name not in machine.packages]:
        yield f"packages that are not installed: pip install {shlex.join(absent)}"
    for name in needs.packages:
        if machine.packages.get(name, "").endswith("+cpu"):
            yield f"a CUDA build of {name}, and this is {machine.packages[name]}: install one in its place."

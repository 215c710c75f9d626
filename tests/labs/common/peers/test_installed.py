"""A baseline that cannot run says why."""

import pytest

from common.peers import installed


def test_absent_packages_are_named_with_the_remedy(monkeypatch):
    monkeypatch.setattr("labkit.measure.optional.find_spec", lambda name: None)
    assert installed.missing() == "Not installed: torch, transformers. Run pip install -e '.[peers]'."
    assert installed.versions() == "torch absent, transformers absent"


@pytest.mark.parametrize(
    ("usable", "cause"), [(False, "cannot use CUDA"), (True, "does not run on this card (no kernel image)")]
)
def test_torch_must_be_able_to_run_a_kernel_on_this_card(transformers, monkeypatch, usable, cause):
    def refuse(*args, **kwargs):
        raise RuntimeError("no kernel image\nand much advice")

    monkeypatch.setattr("torch.cuda.is_available", lambda: usable)
    monkeypatch.setattr("torch.ones", refuse)
    assert cause in installed.missing()

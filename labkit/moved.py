"""Earlier names of modules and kernel files, which copied notebooks still use."""

import sys
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

MODULES = {
    "labkit.guide": "labkit.lab.guide",
    "labkit.measure.peers": "labkit.measure.other_timers",
    "labkit.decode.coherence": "labkit.decode.verify.coherence",
    "labkit.decode.engines": "labkit.decode.decoder.engines",
    "labkit.decode.layout": "labkit.decode.decoder.layout",
    "labkit.decode.neox": "labkit.decode.model.neox",
    "labkit.decode.peers": "labkit.decode.verify.peers",
    "labkit.decode.prompts": "labkit.decode.verify.prompts",
    "labkit.decode.reference": "labkit.decode.sampler.reference",
    "labkit.decode.tokenizer": "labkit.decode.grammar.tokenizer",
}
KERNELS = {
    f"labkit/decode/kernels/{name}": f"labkit/decode/decoder/kernels/{name}"
    for name in ("layer.cuh", "resident.cu", "staged.cu")
}


class EarlierNames(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in MODULES else None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(MODULES[module.__name__])

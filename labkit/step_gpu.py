"""The `Gpu` that a Lab hands to its steps: it checks kernel arguments, and tells of each new scope.

Both happen while work is being built. A `Launch` is the plain one, so launching costs what it always did.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from types import CodeType
from typing import Any

from labkit.gpu import Gpu, Launch, Source
from labkit.gpu.arguments import Parameter, check_arguments, declarations
from labkit.gpu.launch import Extent, Kernel, Module
from labkit.gpu.source import PACKAGE_PARENT
from labkit.measure import Subject

_CLOCKS = {"perf_counter", "perf_counter_ns", "monotonic", "monotonic_ns", "time_ns", "timeit"}


class StepGpu(Gpu):
    def __init__(self, within: Gpu, on_scope: Callable[[], object] = lambda: None) -> None:
        super().__init__(within)
        self._on_scope = on_scope

    def scope(self) -> Gpu:
        self._on_scope()
        return StepGpu(self, self._on_scope)

    def load(self, source: Source) -> Module:
        return self.once(_checked_module, source)

    def checking(self, subject: Subject) -> Subject:
        """`subject` with the same checks, although the contracts run it in guarded scopes of their own."""

        def run(guarded: Gpu, /, **inputs: Any) -> Mapping[str, Any]:
            self._on_scope()
            # Neither method depends on the scope that it is called on, only on the outermost.
            vars(guarded).update(load=self.load, scope=self.scope)
            return subject.run(guarded, **inputs)

        return replace(subject, run=run)


def reads_a_clock(step: Callable[..., object]) -> bool:
    """Such a step may be timing `bind` or `scope` itself, so it must be given a plain `Gpu`."""
    codes = [step.__code__] if hasattr(step, "__code__") else []
    for code in codes:
        codes += [inner for inner in code.co_consts if isinstance(inner, CodeType)]
    return any(_CLOCKS.intersection(code.co_names) for code in codes)


def _checked_module(root: Gpu, source: Source) -> Module:
    module = root.load(source)
    if source.path.is_relative_to(PACKAGE_PARENT / "labkit"):  # the sampler binds inside timed calls
        return module
    return _CheckedModule(module.library, root.stream, declarations(source.text))


class _CheckedModule(Module):
    def __init__(self, library: Any, stream: Any, declared: Mapping[str, Sequence[Parameter]]) -> None:
        super().__init__(library, stream)
        self._declared = declared

    def __getitem__(self, name: str) -> Kernel:
        if name not in self.kernels:
            kernel, parameters = super().__getitem__(name), self._declared.get(name, ())
            if len(parameters) == len(kernel.parameter_sizes):  # or a macro stands for several
                self.kernels[name] = _CheckedKernel(kernel, parameters)
        return self.kernels[name]


class _CheckedKernel(Kernel):
    def __init__(self, kernel: Kernel, parameters: Sequence[Parameter]) -> None:
        super().__init__(kernel.name, kernel.function, kernel.stream)
        self._parameters = parameters

    def bind(self, grid: Extent, block: Extent, *args: Any, shared: int = 0, stream: Any = None) -> Launch:
        check_arguments(self.name, self._parameters, args)
        return super().bind(grid, block, *args, shared=shared, stream=stream)

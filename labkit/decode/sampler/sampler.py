"""Constrained sampling in one launch. docs/sampler.md is its manual."""

import hashlib
import math
import warnings
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, Literal

import numpy as np

from labkit.decode.grammar.grammar import Grammar
from labkit.decode.grammar.tables import PLACE_BYTES
from labkit.decode.grammar.trie import CONSTANT_BYTES, Trie, checked_ends
from labkit.decode.sampler.settings import Sampling, checked_seed
from labkit.decode.sampler.tensors import Matrix, as_matrix
from labkit.errors import UsageError
from labkit.gpu import DeviceArray, Gpu, Launch, Source, cu
from labkit.gpu.card import attribute
from labkit.gpu.launch import Module, stream_handle

MAX_BATCH = 256
REDUCTION_BYTES, MAX_BLOCKS = 1152, 128  # as in gpu/kernels/argmax.cuh
_FORMATS = ("float32", "float16", "bfloat16")
_THREADS, _CACHED_LAUNCHES = 256, 256
_Views = tuple[Matrix, Matrix | None, Matrix | None, Matrix | None]


class Sampler:
    """Picks one token for each of `batch` rows a launch, and keeps each row's place on the device.

    A `trie` or a `grammar` sets what is allowed. Without one, pass the `vocabulary`, and a dense mask to each
    call or none. A row that has stopped emits `pad_token` until `reset`. The memory belongs to `gpu`, and
    one Sampler's launches must not overlap on the same rows.
    """

    def __init__(
        self,
        gpu: Gpu,
        batch: int = 1,
        *,
        trie: Trie | None = None,
        vocabulary: int | None = None,
        end_tokens: Iterable[int] = (),
        temperature: float = 0.0,
        seed: int = 0,
        pad_token: int = -1,
        trie_memory: Literal["global", "constant"] = "global",
        top_k: int | None = None,
        top_p: float = 1.0,
        grammar: Grammar | None = None,
    ) -> None:
        given = list(map(int, end_tokens))
        if grammar is not None and not isinstance(grammar, Grammar):
            raise UsageError(f"grammar takes what load_grammar returns, not a {type(grammar).__name__}.")
        constraint = trie or grammar
        if [trie, grammar, vocabulary].count(None) != 2 or (constraint and given):
            raise UsageError("Pass either a trie, a grammar, or a vocabulary with any end tokens.")
        self.vocabulary = constraint.vocabulary if constraint else int(vocabulary or 0)
        ends = list(checked_ends(given, self.vocabulary, fewest=0))
        if not 1 <= batch <= MAX_BATCH:
            raise UsageError(f"A batch has 1 to {MAX_BATCH} rows, not {batch}.")
        self._sampling = Sampling.checked(self.vocabulary, temperature, top_k, top_p, seed)
        if not -(2**31) < pad_token < 2**31:
            raise UsageError(f"The pad token must fit an int32, and {pad_token} does not.")
        if trie_memory not in ("global", "constant"):
            raise UsageError(f"trie_memory is global or constant, not {trie_memory!r}.")
        if trie and trie_memory == "constant" and not trie.fits_constant_memory:
            needs = f"{trie.nbytes:,} bytes, and constant memory has {CONSTANT_BYTES:,}"
            warnings.warn(f"The trie needs {needs}: it runs from global memory.", stacklevel=2)
            trie_memory = "global"

        self.batch, self.trie_memory = batch, trie_memory
        self._gpu, self._trie, self._ends = gpu, trie, ends
        self._multiprocessors = attribute("MULTIPROCESSOR_COUNT")
        self._pad = int(pad_token)
        self._stream = gpu.stream
        # Some tokenizers have more ids than their model has logits, and a trie reads only its own.
        self._width = max(int(trie.token.max()), *trie.end_tokens) + 1 if trie else self.vocabulary
        self._trie_threads = min(1024, 32 * math.ceil(trie.max_children / 32)) if trie else 0
        self._tokens, self._state, self._steps, self._epochs, self._tally = (
            gpu.zeros(batch, np.int32) for _ in range(5)
        )
        self._reductions = gpu.zeros((batch, REDUCTION_BYTES), np.uint8)
        self._seeds = gpu.array(np.full(batch, self._sampling.seed, np.uint64))
        self._words = gpu.array(constraint.words()) if constraint else None
        # A `GrammarRow` a row, as in kernels/sampler.cu, which is a multiple of 16 bytes.
        place_bytes = PLACE_BYTES + 16 * -(-self.vocabulary // 64)
        self._places = gpu.zeros((batch, place_bytes), np.uint8) if grammar else None
        self._modules: dict[tuple[object, ...], Module] = {}
        self._launches: dict[tuple[object, ...], Launch] = {}
        self._restart = gpu.load(_source({}))["restart"]
        gpu.sync()  # the caller's stream knows nothing of the one that filled these

    @property
    def tokens(self) -> DeviceArray:
        """Each row's latest token, from calls without `out`. All three are read on the last stream used."""
        return replace(self._tokens, stream=self._stream)

    @property
    def state(self) -> DeviceArray:
        """Each row's node or grammar state (0 with neither), FINISHED or DEAD_END."""
        return replace(self._state, stream=self._stream)

    @property
    def steps(self) -> DeviceArray:
        """The launches that each row has seen since its reset."""
        return replace(self._steps, stream=self._stream)

    def __call__(self, logits: Any, mask: Any = None, *, out: Any = None, stream: Any = None) -> Any:
        """Launch once, without waiting, and return `out` or else `self.tokens`."""
        views = self._views(logits, mask, out, None, stream)
        # Allocators hand out the same few addresses, so most calls find their launch ready.
        key = (int(self._stream), *(view and view[:-1] for view in views))
        if key not in self._launches:
            if len(self._launches) >= _CACHED_LAUNCHES:
                self._launches.clear()
            self._launches[key] = self._launch(*views, 0, None)
        self._launches[key]()
        return self.tokens if out is None else out

    def bind(
        self,
        logits: Any,
        mask: Any = None,
        *,
        out: Any = None,
        stream: Any = None,
        first_row: int = 0,
        history: Any = None,
        loop: Any = None,
    ) -> Launch:
        """The launch itself, to repeat cheaply, capture, or add to a graph. It keeps the tensors alive.

        `logits` may cover only some rows, from `first_row` on. Step s of each row also goes to column s of
        `history`. `loop` is a WHILE node's handle, cleared when all rows have stopped or `history` is full.
        """
        views = self._views(logits, mask, out, history, stream)
        launch = self._launch(*views, first_row, loop)
        launch.keeps = views
        return launch

    def reset(self, seed: int | None = None, *, rows: slice = slice(None), stream: Any = None) -> None:
        """Put `rows` back at the start, in the order of `stream` or else of the last stream used.

        They go on to fresh random numbers. With a `seed` they start that seed's numbers from the beginning.
        """
        arrays = [array[rows] for array in (self._state, self._steps, self._epochs, self._seeds)]
        if not len(arrays[0]):
            raise UsageError(f"{rows} holds no row of a batch of {self.batch}.")
        if stream is not None:
            self._stream = cu.CUstream(stream_handle(stream))
        reseed = (False, 0) if seed is None else (True, checked_seed(seed))
        self._restart.bind(1, len(arrays[0]), *arrays, *reseed, stream=self._stream)()

    def _views(self, logits: Any, mask: Any, out: Any, history: Any, stream: Any) -> _Views:
        if stream is None and any(hasattr(t, "__dlpack__") for t in (logits, mask, out, history)):
            raise UsageError(
                "Pass the stream that these tensors are used on, such as torch.cuda.current_stream()."
            )
        handle = stream_handle(self._gpu.stream if stream is None else stream)
        device = self._gpu.device.device_id

        def optional(tensor: Any, what: str, *dtypes: str) -> Matrix | None:
            return None if tensor is None else as_matrix(tensor, what, device, handle, dtypes)

        views = (
            as_matrix(logits, "logits", device, handle, _FORMATS),
            optional(mask, "mask", "int32", "uint32"),
            optional(out, "output", "int32", "int64"),
            optional(history, "history", "int32"),
        )
        self._stream = cu.CUstream(handle)
        return views

    def _launch(
        self,
        scores: Matrix,
        bits: Matrix | None,
        chosen: Matrix | None,
        past: Matrix | None,
        first_row: int,
        loop: Any,
    ) -> Launch:
        self._check(scores, bits, chosen, past, first_row, loop)
        needed = -(-self.vocabulary // (4 * _THREADS))  # blocks, at four logits a thread
        blocks = min(needed, MAX_BLOCKS, max(1, 4 * self._multiprocessors // scores.rows))
        if self._trie:
            kind = f"TRIE_IN_{self.trie_memory.upper()}"
        elif self._places:
            kind = "GRAMMAR"
        else:
            kind = "BITMASK" if bits else "FREE"
        module = self._module(
            FORMAT=scores.dtype.upper(),
            CONSTRAINT=kind,
            VOCABULARY=self.vocabulary,
            END_TOKENS=",".join(map(str, self._ends)) or "NO_TOKEN",
            TOKEN="long long" if chosen and chosen.itemsize == 8 else "int",
            PAD=self._pad,
            RANDOM=int(self._sampling.temperature > 0),
            TOP_K=f"{self._sampling.top_k}u",
            TOP_P=f"{self._sampling.top_p:.9e}f",
            ALIGNED=int(
                scores.pointer % (4 * scores.itemsize) == 0 and (scores.rows == 1 or scores.stride % 4 == 0)
            ),
            UNROLL=1 if blocks == needed else 4,
            HISTORY=int(past is not None),
            LOOP=int(loop is not None),
        )
        if self._trie:  # one block a row, as wide as the widest node
            grid = (1, scores.rows)
            threads = self._trie_threads
            constraint: tuple[Any, int] = self._words, self._trie.nodes
        else:
            grid = (blocks, scores.rows)
            threads = _THREADS
            constraint = (bits.pointer, bits.stride) if bits else (self._words, 0)
        rows = slice(first_row, None)
        return module["sample"].bind(
            grid,
            threads,
            *(scores.pointer, constraint[0], scores.stride, constraint[1]),
            *(self._reductions[rows], self._state[rows], self._steps[rows]),
            chosen.pointer if chosen else self._tokens[rows],
            *(self._seeds[rows], self._epochs[rows], self._sampling.temperature, first_row),
            *((past.pointer, past.columns) if past else (None, 0)),
            *(self._tally[rows], 0 if loop is None else loop, self._places and self._places[rows]),
            stream=self._stream,
        )

    def _check(
        self,
        scores: Matrix,
        bits: Matrix | None,
        chosen: Matrix | None,
        past: Matrix | None,
        first: int,
        loop: Any,
    ) -> None:
        rows = scores.rows
        words = -(-self.vocabulary // 32)
        if not 0 <= first <= self.batch - rows:
            raise UsageError(f"Rows {first} to {first + rows - 1} are not all in a batch of {self.batch}.")
        if scores.columns < self._width:
            raise UsageError(f"{scores.columns} logits are too few for token ids up to {self._width - 1}.")
        if bits and self._words:
            raise UsageError(f"A Sampler with a {'trie' if self._trie else 'grammar'} takes no mask.")
        if bits and (bits.rows != rows or bits.columns < words):
            raise UsageError(
                f"The mask must be {rows} × {words} words or wider, not {bits.rows} × {bits.columns}."
            )
        if chosen and (chosen.rows * chosen.columns != rows or chosen.stride != chosen.columns):
            raise UsageError(f"The output must be {rows} contiguous integers, one for each row of logits.")
        if past and (past.rows != rows or past.stride != past.columns):
            raise UsageError(f"The history must be contiguous, with {rows} rows.")
        if loop is not None and not past:
            raise UsageError("A loop needs a history: its width is the cap on the loop's passes.")

    def _module(self, **defines: object) -> Module:
        if (key := tuple(defines.values())) not in self._modules:
            if self._trie and self._words and self.trie_memory == "constant":
                # A module has one bank, so each trie gets a module of its own.
                module = self._gpu.load(
                    _source({**defines, "TRIE_ID": hashlib.sha256(self._trie.words().tobytes()).hexdigest()})
                )
                address, _ = cu.cuLibraryGetGlobal(module.library, b"bank")
                cu.cuMemcpyDtoDAsync(address, self._words.pointer, self._words.nbytes, self._gpu.stream)
                self._gpu.sync()
            else:
                module = self._gpu.load(_source(defines))
            self._modules[key] = module
        return self._modules[key]


@cache
def _kernels() -> Source:
    return Source.read(Path(__file__).parent / "kernels/sampler.cu")


def _source(defines: dict[str, object]) -> Source:
    source = _kernels()
    header = "".join(f"#define {name} {value}\n" for name, value in defines.items())
    return Source(f"{header}#line 1\n{source.text}", source.path)

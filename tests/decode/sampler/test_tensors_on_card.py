"""PyTorch's and CuPy's tensors, on their own streams, without a copy."""

import numpy as np
import pytest

from labkit.decode import Sampler
from labkit.errors import UsageError

pytestmark = pytest.mark.unsanitized  # the libraries' own kernels would take the sanitizer minutes


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_pytorch_views_are_read_in_place_on_the_callers_stream(gpu, dtype):
    torch = pytest.importorskip("torch")
    stream, sampler = torch.cuda.Stream(), Sampler(gpu, 3, vocabulary=50257)
    with torch.cuda.stream(stream):
        sequence = torch.zeros(3, 2, 50259, dtype=getattr(torch, dtype), device="cuda")
        out = torch.zeros(3, dtype=torch.int64, device="cuda")
        launch = sampler.bind(sequence[:, -1, 1:], out=out, stream=stream)  # strided and unaligned
        torch.cuda._sleep(20_000_000)  # a launch on any other stream would overtake the write below
        sequence.normal_()
        launch()
        assert sampler.steps.get().tolist() == [1, 1, 1]
        assert out.tolist() == sequence[:, -1, 1:50258].float().cpu().numpy().argmax(1).tolist()
    with pytest.raises(UsageError, match="contiguous"):
        sampler(torch.zeros(50257, 3, device="cuda").T, stream=stream)


def test_it_runs_on_pytorchs_default_stream_and_inside_its_graphs(gpu):
    torch = pytest.importorskip("torch")
    sampler, logits = Sampler(gpu, 4, vocabulary=999), torch.randn(4, 999, device="cuda", requires_grad=True)
    tokens = torch.as_tensor(sampler(logits, stream=torch.cuda.current_stream()), device="cuda")
    assert tokens.tolist() == logits.argmax(1).tolist()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        sampler(logits, stream=torch.cuda.current_stream())
    logits.detach().normal_()
    graph.replay()
    assert tokens.tolist() == logits.argmax(1).tolist()


def test_cupy_arrays(gpu):
    cupy = pytest.importorskip("cupy")
    host = np.random.default_rng(0).standard_normal((2, 777), np.float32)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        mask = cupy.asarray(np.full((2, 25), 0x55555555, np.int32))
        out = cupy.asarray(np.zeros(2, np.int32))
        Sampler(gpu, 2, vocabulary=777)(cupy.asarray(host), mask, out=out, stream=stream)
        assert out.get().tolist() == (2 * host[:, ::2].argmax(1)).tolist()

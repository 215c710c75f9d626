"""Kernel arguments: what the parser reads is what the compiler sees, and only real mistakes are refused."""

import ml_dtypes
import numpy as np
import pytest

from labkit.errors import UsageError
from labkit.gpu import DeviceArray, MappedArray, Source
from labkit.gpu.arguments import check_arguments, declarations

HOST = np.zeros(4, np.float64)
AWKWARD = """
using u64 = unsigned long long;
typedef float real;
struct Pair { float a, b; };
// extern "C" __global__ void first(float commented_out)
extern "C" __global__ void __launch_bounds__((2 * 16), 1) first(
    const float* __restrict__ in,  /* a comment, with a comma */ volatile unsigned* const flags,
    long long int n, unsigned short, real scale, u64 rows[], float** table, Pair pair, signed char c) {}
extern "C" {
__global__ void second(double x, bool on, size_t n, unsigned long m, const Pair*, unsigned) {}
}
"""


def array(dtype):
    return DeviceArray(2**40, (4,), np.dtype(dtype), None)


def check(declared, *args):
    check_arguments("k", declarations(f'extern "C" __global__ void k({declared}) {{}}')["k"], args)


def test_the_compiler_agrees_with_every_type_that_is_read():
    found = declarations(AWKWARD)
    assert [sum(bool(p.dtype) for p in found[name]) for name in ("first", "second")] == [7, 5]
    facts = """
        template <class T> struct Is { using Value = T; static const bool pointer = false; };
        template <class T> struct Is<T*> { using Value = T; static const bool pointer = true; };
        template <int N, class T, class... Rest> struct Nth : Nth<N - 1, Rest...> {};
        template <class T, class... Rest> struct Nth<0, T, Rest...> : Is<T> {};
        template <int N, class... All> __device__ Nth<N, All...> nth(void (*)(All...));
    """
    for name, parameters in found.items():
        for n, parameter in enumerate(parameters):
            it = f"decltype(nth<{n}>({name}))"
            facts += f"static_assert({it}::pointer == {int(parameter.pointer)});\n"
            if parameter.dtype:
                dtype, value = np.dtype(parameter.dtype), f"{it}::Value"
                facts += f"static_assert(sizeof({value}) == {dtype.itemsize});\n"
                facts += f"static_assert((({value})0.5 == 0.5) == {int(dtype.kind == 'f')});\n"
                facts += f"static_assert((({value})-1 < 0) == {int(dtype.kind in 'fi')});\n"
    Source(AWKWARD + facts).cubin(80)


@pytest.mark.parametrize(
    ("declared", "value", "message"),
    [
        ("float scale", 2, r"k, argument 1 \(`float scale`\): got the integer 2, .* pass float\(2\)"),
        ("double x", np.int64(3), "the integer 3"),
        ("float x", True, "the integer True"),
        ("unsigned n", 64 / 2, "the float 32.0, whose bits would be read as an integer"),
        ("int n", np.float32(1), "the float 1.0"),
        ("size_t n", array("f4"), "an array; pass a number"),
        ("double x", None, "None; pass a number"),
        ("float* out", 1024, "the number 1024; pass an array"),
        ("Pair* out", -1, "the number -1"),
        ("void* out", 0.5, "the number 0.5"),
        ("const float* in", array("f8"), "an array of float64; make it float32"),
        ("float in[]", array("i4"), "an array of int32"),
        ("float* in", array(ml_dtypes.bfloat16), "an array of bfloat16"),
        ("float* in", MappedArray(HOST.ctypes.data, 4, HOST.dtype), "an array of float64"),
        ("int* in", array("i8"), "make it int32"),
        ("unsigned* in", array("f4"), "make it uint32"),
        ("__half* in", array(ml_dtypes.bfloat16), "make it float16"),
        ("__nv_bfloat16* in", array("f4"), "make it bfloat16"),
    ],
)
def test_a_wrong_kind_is_refused_with_its_remedy(declared, value, message):
    with pytest.raises(UsageError, match=message):
        check(declared, value)


def test_a_wrong_count_shows_the_declaration():
    with pytest.raises(UsageError, match=r"k takes 2 arguments, not 1: \(float\* out, int n\)"):
        check("float* out, int n", 3)


@pytest.mark.parametrize(
    ("declared", "values"),
    [
        ("float x", [1.5, np.float64(2), 0]),
        ("int n", [-1, True, np.uint32(7)]),
        ("float* p", [array("f4"), array("u1"), array("c8"), array("f4,f4"), None, 0, array("f8").pointer]),
        ("unsigned* p", [array("i4"), array("f2")]),
        ("bool* p", [array("?"), array("i1")]),
        ("__half* p", [array("f2"), array("u2")]),
        ("__nv_bfloat16* p", [array(ml_dtypes.bfloat16), array("u2")]),
        *((f"{kind}* p", [array("f8"), array("u2")]) for kind in ("void", "char", "uint4", "float4", "Pair")),
        ("float** rows", [array("u8")]),
        ("Handle h", [3, 1.5, array("f4")]),
    ],
)
def test_what_is_idiomatic_or_unknown_is_let_through(declared, values):
    for value in values:
        check(declared, value)


@pytest.mark.parametrize(
    "text",
    [
        "#define MAKE(k) \\\n  __global__ void k(float x) {}",
        "#define float int\n__global__ void k(float x) {}",
        "#if A\n__global__ void k(float x) {}\n#else\n__global__ void k(int x) {}\n#endif",
        "#if A\nusing T = float;\n#else\nusing T = int;\n#endif\n__global__ void k(T x) {}",
        "__global__ void k(\n#if A\nfloat x\n#else\nint x\n#endif\n) {}",
        "__global__ void k(Box<float> x) {}",
        "__global__ void k(NUMBER(float) x) {}",
        "__global__ void k(mine::half x) {}",
    ],
)
def test_a_declaration_in_doubt_is_not_checked(text):
    assert not any(parameter.dtype for parameter in declarations(text).get("k", ()))

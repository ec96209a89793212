"""Every elementwise function and cast, with every real dtype, on special values, against NumPy.

Each dtype gets one program that applies all of them. It runs on the device under test and as printed C++ on the host.
"""

import ctypes.util
import math
import warnings
from functools import cache
from statistics import NormalDist

import ml_dtypes
import numpy as np
import pytest
from host_cuda import HostLibrary, one_element_per_thread

import nvfpy as nv

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
NARROW = ["float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"]
FLOATS = [*NARROW, "float32", "float64"]
DTYPES = ["bool", *INTEGERS, *FLOATS]

EXACT = """abs negative positive sign square ceil floor trunc round isnan isinf isfinite signbit logical_not
bitwise_invert add subtract multiply floor_divide remainder maximum minimum equal not_equal less less_equal greater
greater_equal logical_and logical_or logical_xor bitwise_and bitwise_or bitwise_xor bitwise_left_shift
bitwise_right_shift divide sqrt copysign nextafter"""
ROUNDED = """exp expm1 log log1p log2 log10 sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh atan2 hypot pow
logaddexp"""
ULPS = 8  # Of float32 and float64. The CUDA library promises 6 at worst. Narrower floats may be 1 off.


def erfinv(y):
    if not abs(y) < 1:
        return y * math.inf if abs(y) == 1 else math.nan
    if abs(y) > 0.4:
        return math.copysign(NormalDist().inv_cdf((1 - abs(y)) / 2), y) / math.sqrt(2)
    terms = [1.0]  # Of the Maclaurin series.
    for k in range(1, 30):
        terms.append(sum(terms[m] * terms[k - 1 - m] / ((m + 1) * (2 * m + 1)) for m in range(k)))
    scaled = y * math.sqrt(math.pi) / 2
    return scaled * math.fsum(term / (2 * k + 1) * scaled ** (2 * k) for k, term in enumerate(terms))


LIBM = ctypes.CDLL(ctypes.util.find_library("m"))
lgamma = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(("lgamma", LIBM))  # Python's is less exact.


EXTENSIONS = {
    "erf": np.vectorize(math.erf),
    "erfc": np.vectorize(math.erfc),
    "erfinv": np.vectorize(erfinv),
    "lgamma": np.vectorize(lambda x: lgamma(x)),
    "rsqrt": lambda x: 1 / np.sqrt(x),
}


def special_values(dtype):
    if dtype == np.bool_:
        return np.array([False, True])
    if dtype.kind in "iu":
        low, high, bits = np.iinfo(dtype).min, np.iinfo(dtype).max, 8 * dtype.itemsize
        values = [0, 1, 2, 3, 7, bits - 1, bits, 100, high // 2 + 1, high - 1, high, -1, -2, -7, low + 1, low]
        return np.array([value for value in values if value >= low], dtype)
    limits = ml_dtypes.finfo(dtype)
    ends = [float(end) for end in (limits.smallest_subnormal, limits.smallest_normal, limits.max, limits.eps)]
    sizes = [0, 0.1, 0.5, 1, 1.5, 2, 3, 7, 100, 300, 3e9, math.inf, *ends]
    with np.errstate(all="ignore"):
        values = np.array([*sizes, *np.negative(sizes, dtype=float), 2.5, 1 + ends[-1]]).astype(dtype)
        return np.append(values[values == values], np.array(math.nan).astype(dtype))


def widened(x):
    """ml_dtypes computes in float32 and rounds once."""
    return x.astype(np.float32) if x.dtype.name in NARROW else x


def reference(name, a, b):
    """NumPy's result and the units in the last place that ours may be off; None if NumPy refuses the dtype."""
    if name in EXTENSIONS:
        return (EXTENSIONS[name](a.astype(float)).astype(a.dtype), ULPS) if a.dtype.name in FLOATS else None
    function = getattr(np, name)
    operands = (a, b)[: getattr(function, "nin", 1)]
    try:
        result = function(*(operands if name == "nextafter" else map(widened, operands)))
    except TypeError:
        return None
    dtype = a.dtype if result.dtype.kind == "f" and a.dtype.name in NARROW else result.dtype
    if name in ROUNDED.split() and result.dtype.kind == "f":
        return function(*[operand.astype(float) for operand in operands]).astype(dtype), ULPS
    return result.astype(dtype), 0


def in_range(a, target):
    """Where a cast is defined: a float must fit the target, though NumPy's own floats wrap into a small one."""
    if a.dtype.name not in FLOATS or target.kind not in "iu":
        return np.ones(a.shape, bool)
    limits = np.iinfo(
        np.int32 if a.dtype.name.startswith(("float1", "float3", "float6")) and target.itemsize < 4 else target
    )
    return (a.astype(float) > limits.min - 1) & (a.astype(float) < limits.max + 1)


class Table:
    def __init__(self, name):
        values = special_values(np.dtype(name))
        self.a, self.b = np.repeat(values, len(values)), np.tile(values, len(values))
        self.exponents = self.b & 127 if name in INTEGERS else self.b.copy()  # NumPy refuses negative ones.
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            names = [*EXACT.split(), *ROUNDED.split(), *EXTENSIONS]
            found = {op: reference(op, self.a, self.exponents if op == "pow" else self.b) for op in names}
            self.expected = {op: result for op, result in found.items() if result}
            self.expected |= {target: (self.a.astype(target), 0) for target in DTYPES}
        self.arguments = self.a, self.b, self.exponents
        ops = tuple(self.expected)

        def apply_all(a, b, exponents):
            def apply(op):
                if op in DTYPES:
                    return nv.astype(a, op)
                operands = a, exponents if op == "pow" else b
                return getattr(nv, op)(*operands[: getattr(getattr(np, op, None), "nin", 1)])

            return [apply(op) for op in ops]

        self.function = nv.jit(apply_all, math="strict", schedule=one_element_per_thread)

    def check(self, results):
        faults = []
        for (op, (want, ulps)), got in zip(self.expected.items(), results, strict=True):
            assert got.dtype == want.dtype, op
            wrong = ~agree(got, want, ulps, any_zero=op in ("maximum", "minimum", "nextafter"))
            if op in DTYPES:
                wrong &= in_range(self.a, want.dtype)
            faults += [f"{op}({self.a[i]}, {self.b[i]}) is {got[i]}, not {want[i]}" for i in np.flatnonzero(wrong)[:3]]
        assert not faults, "\n".join(faults)


def agree(got, want, ulps, any_zero=False):
    if want.dtype.name not in FLOATS:
        return got == want
    limits, ulps = ml_dtypes.finfo(want.dtype), min(ulps, 1) if want.dtype.name in NARROW else ulps
    with np.errstate(all="ignore"):
        got, want = got.astype(float), want.astype(float)
        unit = np.maximum(np.abs(want) * float(limits.eps), float(limits.smallest_subnormal))
        close = (got == want) | (np.isfinite(want) & (np.abs(got - want) <= ulps * unit))
    return (close & (any_zero | (np.signbit(got) == np.signbit(want)))) | (np.isnan(got) & np.isnan(want))


table = cache(Table)


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    programs = {name: table(name).function.lower(*table(name).arguments) for name in DTYPES}
    library = HostLibrary(programs.values(), tmp_path_factory.mktemp("host"))
    return lambda name: library.run(programs[name], *table(name).arguments)


@pytest.mark.parametrize("dtype", DTYPES)
def test_on_the_device(dtype):
    table(dtype).check(table(dtype).function(*table(dtype).arguments))


@pytest.mark.parametrize("dtype", DTYPES)
def test_as_printed_on_the_host(dtype, host, device):
    table(dtype).check(host(dtype))


@pytest.mark.parametrize("arch", ["sm_75", "sm_90"])
@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "float32", "float64"])
def test_every_spelling_compiles(dtype, arch):
    program = table(dtype).function.lower(*table(dtype).arguments, arch=arch)
    assert all(kernel.cubin for kernel in program.kernels)

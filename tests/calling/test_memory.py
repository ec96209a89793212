"""Updates in place, arguments that overlap, and results that are views."""

import functools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nvfpy as nv

equal = functools.partial(np.testing.assert_array_equal, strict=True)


def numbered(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


def accumulate(target, source):
    before = source * 2
    target += source
    return before, source + 0, target


jitted_accumulate = nv.jit(accumulate)


@settings(max_examples=25)
@given(st.lists(st.tuples(st.integers(0, 20), st.sampled_from([1, 2, -1, -3])), min_size=2, max_size=2))
def test_any_two_views_of_one_buffer_behave_as_in_numpy(windows):
    def run(function):
        memory = numbered(48)
        views = [memory[start : start + 6 * abs(step)][::step] for start, step in windows]
        results = function(*views)
        assert results[2] is views[0]
        return memory, *results

    for got, want in zip(run(jitted_accumulate), run(accumulate), strict=True):
        equal(got, want)


def test_overlap_is_checked_on_every_call(counted):
    f = nv.jit(accumulate)
    for views in [lambda m: (m[:8], m[8:]), lambda m: (m[4:12], m[:8]), lambda m: (m[:8], m[:8])] * 2:
        got, want = numbered(16), numbered(16)
        equal(f(*views(got))[1], accumulate(*views(want))[1])
        equal(got, want)
    assert counted.traces == 5  # A call whose arguments overlap traces twice.


def test_interleaved_arguments_stay_apart(counted):
    matrix, want = numbered(5, 8), numbered(5, 8)
    nv.jit(accumulate)(matrix[:, :4], matrix[:, 4:])
    accumulate(want[:, :4], want[:, 4:])
    equal(matrix, want)
    assert counted.traces == 1


def test_a_0d_array_is_updated_and_may_overlap():
    step, vector, want = np.array(1.0, np.float32), numbered(4) + 1, numbered(4) + 1
    for _ in range(2):
        assert jitted_accumulate(step, np.float32(2))[2] is step
    assert step == 5
    equal(jitted_accumulate(vector, vector[1:2].reshape(()))[1], np.asarray(accumulate(want, want[1:2].reshape(()))[1]))
    equal(vector, want)


def test_what_cannot_be_written_is_refused_untouched():
    frozen, memory = numbered(4), numbered(8)
    jitted_accumulate(frozen.copy(), frozen)
    frozen.flags.writeable = False
    windows = np.lib.stride_tricks.as_strided(memory, (4, 4), (4, 4))
    for target, source, message in [
        (frozen, 1.0, "target.* read-only"),
        (windows, 1.0, "target, whose elements share memory"),
        (memory[:4], memory.view(np.int16)[:4], "target and source share memory"),
    ]:
        with pytest.raises(nv.Error, match=message):
            jitted_accumulate(target, source)
    equal(memory, numbered(8))


@pytest.mark.parametrize(
    "view", [lambda x: x.T, lambda x: x[1:, ::-2], lambda x: x[None, 2], lambda x: x.real, lambda x: x.imag[1]]
)
def test_a_view_of_an_argument_comes_back_as_one(view, counted):
    x = (numbered(4, 12) * (1 + 2j))[:, 1::2]
    got, want = nv.jit(view)(x), view(x)
    equal(got, want)
    assert got.ctypes.data == want.ctypes.data and counted.launches == 0
    got[...] = 7
    assert (want == 7).all()


def test_fresh_results_share_memory_only_as_they_would_in_numpy():
    def function(x):
        y, z = x + 1, x * 2
        return y, y, y.T[1], x + 1, z[:, :2], z[:, 2:], (x - 1).T

    got = nv.jit(function)(x := numbered(3, 4))
    for each, want in zip(got, function(x), strict=True):
        equal(each, want)
    assert got[0] is got[1] and np.shares_memory(got[0], got[2]) and not np.shares_memory(got[0], got[3])
    assert all(each.flags.c_contiguous for each in got[3:])


def test_byte_order_and_unaligned_fields_are_converted():
    records = np.zeros(5, [("flag", "u1"), ("value", "f4")])
    records["value"] = numbered(5)
    f = nv.jit(lambda x: (x * 2, x[1:]))
    for x in (numbered(5).astype(">f4"), records["value"]):
        doubled, tail = f(x)
        equal(doubled, numbered(5) * 2)
        equal(tail, numbered(5)[1:])

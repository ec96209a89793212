"""Whatever calls came before, and whichever way a call finds its plan, it does what NumPy does."""

import itertools
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import nvfpy as nv

VIEWS = [
    lambda memory, at: memory[at : at + 16].reshape(4, 4),
    lambda memory, at: memory[at : at + 16].reshape(4, 4).T,
    lambda memory, at: memory[at : at + 32].reshape(4, 8)[:, ::2],
    lambda memory, at: memory[at : at + 16].reshape(4, 4)[::-1],
]
NUMBERS = [0, 1, 3, True, 0.0, -0.0, 2.5, np.float32(3), np.int8(2)]


def update(x, y, number):
    before = y * number
    x += y[0]
    if isinstance(number, int) and number > 1:
        x[1] = y[:, 2]
    return before, x[1:], y.T, y + 1


def describe(array, memory):
    is_view = np.shares_memory(array, memory)
    return (
        array.dtype,
        array.shape,
        array.tobytes(),
        is_view and (array.ctypes.data - memory.ctypes.data, array.strides),
    )


def play(function, seed, calls, views=VIEWS):
    draw = random.Random(seed)
    choices = [views, (0, 1, 4), views, (0, 4, 40, 44), NUMBERS, ("float32", "int32")]
    state = [draw.choice(each) for each in choices]
    for _ in range(calls):
        changed = draw.randrange(len(state))
        state[changed] = draw.choice(choices[changed])
        x_view, x_at, y_view, y_at, number, dtype = state
        for _ in range(3):  # The first call compiles, the second finds its key, and the third takes the shortcut.
            seen = []
            for each in (function, update):
                memory = np.arange(-9, 71).astype(dtype)
                results = each(x_view(memory, x_at), y_view(memory, y_at), number)
                seen.append([describe(array, memory) for array in (memory, *results)])
            assert seen[0] == seen[1], state


def test_one_change_at_a_time():
    play(nv.jit(update), seed=0, calls=25)


def test_threads_that_share_a_function():
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(play, itertools.repeat(nv.jit(update)), range(4), [4] * 4, [VIEWS[:1]] * 4))


def doubled_then_read(x, y):
    x *= 2
    return y + 0


def test_a_converted_array_may_not_overlap_one_that_is_written():
    f, x = nv.jit(doubled_then_read), np.ones(4, np.int32)
    for _ in range(3):
        f(x, np.ones(4, ">i4"))
    with pytest.raises(nv.Error, match="y has to be converted, but shares memory with x"):
        f(x, x.view(">i4"))
    assert (x == 8).all()


def test_a_lazy_conjugate_may_not_overlap_a_tensor_that_is_written():
    torch = pytest.importorskip("torch")
    f, x = nv.jit(doubled_then_read), torch.full((8,), 1j)
    assert (f(x[:4], x[4:].conj()) == -1j).all()
    with pytest.raises(nv.Error, match="y has to be converted, but shares memory with x"):
        f(x[:4], x[2:6].conj())

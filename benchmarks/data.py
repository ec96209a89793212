"""A case's inputs, and the check of its results against float64. Both stay on the device."""

import math

import torch

from benchmarks.torch_forms import Namespace

DROP_RATE = 0.1  # Of the one workload that draws random numbers.

# An element may be off by this much, times its own size plus the mean size of the result's elements.
# For 16 bits it is one unit in the last place. Wider results also carry the rounding of long sums.
_TOLERANCE = {torch.bfloat16: 2**-7, torch.float16: 2**-10, torch.float64: 1e-11}
_SINGLE_TOLERANCE = 1e-4
_LENIENCE = 16  # ATen's dedicated ops round their intermediates to 16 bits.


class WrongResult(Exception):
    pass


def make_inputs(case, device="cuda"):
    """The same random tensors on every call."""
    generator, tensors = torch.Generator(device).manual_seed(0), []
    for dtype, shape, *bounds in case.inputs:
        tensor = torch.empty(shape, dtype=getattr(torch, dtype), device=device)
        fill = tensor.normal_ if not bounds else tensor.uniform_ if tensor.is_floating_point() else tensor.random_
        tensors.append(fill(*bounds, generator=generator))
    return tensors


def as_tuple(result):
    return tuple(result) if isinstance(result, tuple | list) else (result,)


def total_bytes(arrays):
    return sum(array.nbytes for array in arrays)


class _Exact(Namespace):
    """Computes in float64 and never rounds. Every random number is `draw`."""

    def __init__(self, device, draw):
        super().__init__(device)
        self.draw, self.drew = draw, False

    def astype(self, x, dtype):
        return x.double()

    def round(self, x):
        return x

    def rand_like(self, x):
        self.drew = True
        return torch.full_like(x, self.draw)


def _widened(tensor):
    return tensor.cdouble() if tensor.is_complex() else tensor.double() if tensor.is_floating_point() else tensor


def check(case, inputs, results, lenient=False):
    """Raise WrongResult unless the tensors in `results` are row-major and match a float64 computation.

    `lenient` is for ATen's dedicated ops, which choose their own result dtypes and round in between.
    """
    results, device = as_tuple(results), inputs[0].device
    _check_forms(results, as_tuple(case.fn(Namespace(device), *inputs)), lenient)
    wide, xp = [_widened(tensor) for tensor in inputs], _Exact(device, draw=1.0)
    expected = as_tuple(case.fn(xp, *wide))
    if xp.drew:
        _check_dropout(results[0], expected[0], case.fn(_Exact(device, draw=0.0), *wide), lenient)
        return
    for position, (result, exact) in enumerate(zip(results, expected, strict=True)):
        _require(_close(result, exact, lenient), position, result, exact)


def _check_forms(results, models, lenient):
    if len(results) != len(models):
        raise WrongResult(f"{len(results)} results instead of {len(models)}")
    for position, (result, model) in enumerate(zip(results, models, strict=True)):
        if result.shape != model.shape or (result.dtype != model.dtype and not lenient):
            forms = [f"{each.dtype}{list(each.shape)}" for each in (result, model)]
            raise WrongResult(f"result {position} is {forms[0]} instead of {forms[1]}")
        if not result.is_contiguous():
            raise WrongResult(f"result {position} is not row-major")


def _close(result, exact, lenient):
    if not (exact.is_floating_point() or exact.is_complex()):
        return result == exact
    error = (result - exact).abs()
    if not (result.is_floating_point() or result.is_complex()):
        return error <= 0.501  # A rounded value: near a tie, either neighbour will do.
    tolerance = _TOLERANCE.get(result.dtype, _SINGLE_TOLERANCE) * (_LENIENCE if lenient and result.itemsize == 2 else 1)
    size = exact.abs()
    return error <= size.add_(size.mean()).mul_(tolerance)


def _require(close, position, result, exact):
    if not close.all():
        wrong = ~close.flatten()
        first = int(wrong.to(torch.uint8).argmax())
        raise WrongResult(
            f"result {position} is off in {int(wrong.sum())} of {wrong.numel()} elements; at flat index {first} it is "
            f"{result.flatten()[first].item():.7g} instead of {exact.flatten()[first].item():.7g}"
        )


def _check_dropout(result, if_kept, if_dropped, lenient):
    """Each element is one of its two possible values, and drops come at the right rate, also right after a drop."""
    _require(_close(result, if_kept, lenient) | _close(result, if_dropped, lenient), 0, result, if_kept)
    # Count where the two values are far apart. That must not depend on the result, or it would bias the rate.
    gap = (if_kept - if_dropped).abs()
    clear = (gap > 0.25 * (if_kept.abs() + if_dropped.abs() + gap.mean())).flatten()
    dropped = clear & ((result - if_dropped).abs() < gap / 2).flatten()
    for which, trials, hits in (
        ("elements", clear, dropped),
        ("elements after a dropped one", dropped[:-1] & clear[1:], dropped[:-1] & dropped[1:]),
    ):
        count, drops = int(trials.sum()), int(hits.sum())
        if abs(drops - DROP_RATE * count) > 6 * math.sqrt(count * DROP_RATE * (1 - DROP_RATE)):
            raise WrongResult(f"{drops} of {count} {which} were dropped, at a rate meant to be {DROP_RATE}")

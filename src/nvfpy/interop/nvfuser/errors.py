"""nvFuser's exception classes, each also an `nv.Error`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from nvfpy.errors import Error


class FusionError(Error, RuntimeError):
    """A definition that makes no sense, or inputs that do not fit it."""


class NotAvailable(Error, NotImplementedError):
    """A part of nvFuser that is out of scope, or a fusion that has yet to be defined."""


class OrderError(Error, AssertionError):
    """A method called without the call that must come before it, or after one that rules it out."""


SCHEDULING = "nvfpy schedules whole kernels, not tensors; drop the call, or use nv.jit(schedule=...)"
MULTI_DEVICE = "a fusion runs on one GPU; spread work with torch.distributed"
BLOCK_SCALED = "nvfpy has no fp4 or block-scaled types; use Float8_e4m3fn, Float8_e5m2 or a wider type"


def out_of_scope(name: str, reason: str) -> NotAvailable:
    return NotAvailable(f"{name} is out of scope for nvfpy.nvfuser: {reason}")


def refusal(name: str, reason: str) -> Callable[..., NoReturn]:
    """A function or method that only says why it is out of scope."""

    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise out_of_scope(name, reason)

    refuse.__name__, refuse.__doc__ = name.rpartition(".")[2], f"Out of scope: {reason}."
    return refuse


@contextmanager
def reported(op: str) -> Iterator[None]:
    """Whatever an array library says of operands that do not fit becomes the RuntimeError that nvFuser raises."""
    try:
        yield
    except (ValueError, IndexError) as error:
        if isinstance(error, RuntimeError):
            raise
        raise FusionError(f"{op}: {error}") from error
    except RuntimeError as error:
        if type(error) is not RuntimeError:  # Ours, or one that callers tell apart, such as running out of memory.
            raise
        raise FusionError(f"{op}: {error}") from error

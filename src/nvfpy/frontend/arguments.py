"""Sorts a call's arguments into arrays, numbers, and a key that says everything else about them."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from functools import partial
from types import FunctionType, MethodType
from typing import Any

from attrs import frozen

from nvfpy.dtypes import dtype_of
from nvfpy.errors import ArgumentError
from nvfpy.frontend.array import Array
from nvfpy.frontend.captures import Captures, Wrapper
from nvfpy.frontend.context import escaped_array
from nvfpy.frontend.keys import static_key
from nvfpy.frontend.numbers import Number, concrete
from nvfpy.frontend.trees import parts_of
from nvfpy.graph.nodes import row_major
from nvfpy.runtime.layout import Layout
from nvfpy.runtime.libraries import READERS, library_of

RUN_TIME_KINDS = (int, float, complex)  # A bool is fixed in the trace, since nothing can stand in for `flag is True`.


@frozen
class Spec:
    """An array's shape, dtype and strides, without its data."""

    _layout: Layout

    def __repr__(self) -> str:
        return f"spec({self._layout.shape}, {self._layout.dtype.name!r}, strides={self._layout.strides})"


def spec(shape: Any, dtype: Any, strides: Any = None) -> Spec:
    """Stands for an array in `lower`. Strides count elements, and are row-major by default."""
    shape = _integers(shape, "shape")
    strides = row_major(shape) if strides is None else _integers(strides, "strides")
    if min(shape, default=0) < 0 or len(strides) != len(shape):
        raise ArgumentError(f"a spec needs extents of 0 or more and one stride for each, not {shape} and {strides}")
    return Spec(Layout(shape, strides, dtype_of(dtype)))


def _integers(given: Any, what: str) -> tuple[int, ...]:
    items = tuple(given) if isinstance(given, Iterable) else (given,)
    if not all(hasattr(item, "__index__") and not isinstance(item, float) for item in items):
        raise ArgumentError(f"the {what} of a spec must be integers, not {given!r}")
    return tuple(item.__index__() for item in items)


def gather(
    values: Iterable[Any], key: list[Any], arrays: list[Any], addresses: list[int], numbers: list[Any], keep: list[Any]
) -> None:
    """Appends to the five lists, in the order of `trees.map_leaves`. Every call runs this."""
    for value in values:
        kind = type(value)
        read = READERS.get(kind)
        if read is not None:
            address, facts = read(value, keep)
            arrays.append(value)
            addresses.append(address)
            key.append(facts)
        elif kind is float or kind is int or kind is complex:
            numbers.append(value)
            key.append(kind)
        elif value is None or kind is bool or kind is str:
            key.append(value)
        elif (parts := parts_of(value)) is not None:
            key.append((kind, _labels(value) if isinstance(value, dict) else len(parts)))
            gather(parts, key, arrays, addresses, numbers, keep)
        elif kind is Number:
            gather([concrete(value)], key, arrays, addresses, numbers, keep)
        elif kind is Spec:
            arrays.append(value)
            addresses.append(len(arrays) << 64)  # Apart from all memory, and from other specs.
            key.append(Spec)
        elif kind is Array:
            raise escaped_array()
        elif library_of(value) is not None:
            gather([value], key, arrays, addresses, numbers, keep)
        elif is_function(value):
            key.append((static_key(value), Captures(value, lifts_arrays=False).key))
        else:
            key.append(static_key(value))


def is_function(value: Any) -> bool:
    """Whether the value may name variables, which each call must then check."""
    return isinstance(value, FunctionType | MethodType | partial | Wrapper)


def _labels(mapping: dict[Any, Any]) -> tuple[Any, ...]:
    return tuple([label if type(label) is str else static_key(label) for label in mapping])


def parameter_names(function: Callable[..., Any]) -> Callable[[int], str]:
    """Gives the name of each positional argument."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    named = [each.name for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
    rest = next((each.name for each in parameters if each.kind is each.VAR_POSITIONAL), "args")
    return lambda position: named[position] if position < len(named) else f"{rest}[{position - len(named)}]"

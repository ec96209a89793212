"""NumPy's functions whose results have lengths that depend on the data, or that give positions."""

import math
from typing import Any

from nvfpy.errors import ShapeError
from nvfpy.graph.nodes import row_major
from nvfpy.language import functions as nv
from nvfpy.language.array import Array
from nvfpy.language.functions.manipulation import along
from nvfpy.language.functions.selection import runs, unique_elements
from nvfpy.language.functions.sorting import lexical_order
from nvfpy.language.gathering import index_array
from nvfpy.language.numpy_api.table import FUNCTIONS, deliver, implements
from nvfpy.language.operands import as_array
from nvfpy.language.shapes import as_shape, one_axis

FUNCTIONS.update(
    {name: getattr(nv, name) for name in ("nonzero", "unique_all", "unique_counts", "unique_inverse", "unique_values")},
    flatnonzero=lambda a: nv.nonzero(nv.reshape(a, -1))[0],
)


@implements()
def argwhere(a: Any) -> Array:
    a = as_array(a)
    return nv.stack(nv.nonzero(a), axis=1) if a.ndim else argwhere(a[None])[:, :0]


@implements()
def unravel_index(indices: Any, shape: Any, order: str = "C") -> tuple[Array, ...]:
    extents = as_shape(shape)[:: -1 if order == "F" else 1]
    flat = nv.astype(index_array(indices, math.prod(extents)), "int64")
    places = tuple(flat // unit % extent for unit, extent in zip(row_major(extents), extents))
    return places[:: -1 if order == "F" else 1]


@implements()
def compress(condition: Any, a: Any, axis: int | None = None, out: Any = None) -> Array:
    flags, a = nv.astype(condition, bool), as_array(a)
    if flags.ndim != 1:
        raise ShapeError(f"compress takes a vector of conditions, not {flags.ndim} axes")
    a, axis = (nv.reshape(a, -1), 0) if axis is None else (a, one_axis(axis, a.ndim))
    count, length = flags.shape[0], a.shape[axis]
    if type(count) is type(length) is int and count > length:  # NumPy raises if one of the extra ones is true.
        raise ShapeError(f"compress has {count} conditions for {length} elements; pass condition[:{length}]")
    # Missing conditions count as false.
    return deliver(along(along(a, axis, slice(count)), axis, flags[:length]), out)


@implements()
def extract(condition: Any, arr: Any) -> Array:
    return compress(nv.reshape(condition, -1), arr)


@implements()
def unique(
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Array | tuple[Array, ...]:
    x = as_array(ar)
    if axis is None or one_axis(axis, x.ndim) == x.ndim - 1 == 0:
        found = unique_elements(x, equal_nan)
    else:
        slices = nv.moveaxis(x, axis, 0)
        count, width = slices.shape[0], math.prod(slices.shape[1:])
        rows = nv.reshape(slices, (count, width))
        order = lexical_order([rows[:, at] for at in reversed(range(width))], 0) if width else nv.arange(count)
        found = runs(rows[order], order, equal_nan=False)
        found = found._replace(values=nv.moveaxis(slices[found.indices], 0, axis))
    extras = [part for part, is_wanted in zip(found[1:], (return_index, return_inverse, return_counts)) if is_wanted]
    return (found.values, *extras) if extras else found.values

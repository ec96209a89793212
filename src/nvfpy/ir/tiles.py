"""The tile-level statements of the first kernel IR. Each is lowered by one of the passes before `loop_nests`."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from attrs import field, frozen

from nvfpy.dtypes import DType
from nvfpy.gpu import VECTOR_BYTES
from nvfpy.ir.kernel import Binding, Hint, Mask, Prefetch, Statement
from nvfpy.ir.placed import Step
from nvfpy.ir.roles import roles
from nvfpy.scalar.combiners import Combiner
from nvfpy.scalar.expr import Buffer, Expr, Ref, Var, as_expr
from nvfpy.scalar.origin import NOWHERE, Origin
from nvfpy.scalar.sort_keys import Order

SWIZZLE_ROWS = 8  # The hardware's swizzle repeats after this many rows.


@frozen(eq=False, repr=False)
class Tile(Buffer):
    """A block's array in shared memory. It is indexed as if row-major, until `shared_layout` lays it out.

    Threads move it in vectors of `width`. TMA and the tensor cores need it in strips of `panel` columns. If the lanes
    of a warp work on different rows, those are `lane_step` apart along dimension `across`.
    """

    extents: tuple[int, ...] = field(kw_only=True)
    width: int = field(default=1, kw_only=True)
    panel: int = field(default=0, kw_only=True)
    across: int | None = field(default=None, kw_only=True)
    lane_step: int = field(default=0, kw_only=True)

    @classmethod
    def of(cls, name: str, dtype: DType, extents: tuple[int, ...], **layout: int | None) -> Tile:
        return cls(f"{name}_tile", dtype, "shared", as_expr(prod(extents)), extents=extents, **layout)  # type: ignore[arg-type]

    def at(self, position: Sequence[Expr]) -> Ref:
        strides = tuple(as_expr(prod(self.extents[axis + 1 :])) for axis in range(len(self.extents)))
        return Ref(self, tuple(position), strides)

    @property
    def rows(self) -> int:
        return prod(self.extents[:-1])

    @property
    def columns(self) -> int:
        return prod(self.extents[-1:])

    @property
    def pitch(self) -> int:
        """The bytes in one row of a panel."""
        return self.panel * self.dtype.itemsize

    @property
    def swizzled(self) -> bool:
        return len(self.extents) > 1 and self.pitch > VECTOR_BYTES

    @property
    def panel_size(self) -> int:
        """The elements from one panel to the next."""
        return self.panel * (-(-self.rows // SWIZZLE_ROWS) * SWIZZLE_ROWS if len(self.extents) > 1 else 1)


@roles(axes="written")
@frozen(eq=False, repr=False)
class Bind(Statement):
    """Define the `axes`, slowest first, that the thread's or the block's `number` counts through."""

    number: Expr
    axes: tuple[Var, ...]
    extents: tuple[Expr, ...]

    @classmethod
    def of(cls, number: Expr, loops: Sequence[Step]) -> Bind:
        return cls(number, tuple(loop.var for loop in loops), tuple(loop.extent for loop in loops))


@frozen(eq=False, repr=False)
class Let(Statement):
    """Name a part of an index, such as the corner of a block's tile. `thread_mapping` writes it out again."""

    target: Var
    value: Expr


class ArrayShape(NamedTuple):
    """What TMA must know of an array beyond its strides: an extent for each index, and where the array starts."""

    extents: tuple[Expr, ...]
    offset: Expr


@roles(index="bound", element="source")
class Table(NamedTuple):
    """A gather's `index` is this `element` of an array, where the `mask` holds. It picks from an axis of `extent`."""

    index: Var  # type: ignore[assignment]
    element: Ref
    mask: Mask
    extent: Expr
    origin: Origin


@roles(indices="bound", prefetch="mentioned", hint="mentioned")
@frozen(eq=False, repr=False)
class TileCopy(Statement):
    """The block copies a whole tile from or to global memory: one element for each value of `indices`.

    A `flat` tile is one contiguous run in global memory. With `tma`, the array's edges take the place of the mask, and
    a box stays within a `run` of rows. The source may use the indices that `tables` give for each element. The other
    fields mean what they do in a `Load` or a `Store`.
    """

    target: Ref
    source: Ref
    indices: tuple[Var, ...]
    mask: Mask = ()
    flat: bool = False
    zeros: bool = False
    tma: ArrayShape | None = None
    copies: tuple[Expr, ...] = ()
    prefetch: Prefetch | None = None
    hint: Hint | None = None
    run: int = 0
    tables: tuple[Table, ...] = ()
    origin: Origin = NOWHERE

    @property
    def bound(self) -> tuple[Var, ...]:
        return (*self.indices, *(table.index for table in self.tables))

    @property
    def is_load(self) -> bool:
        return self.target.buffer.space == "shared"

    @property
    def in_shared(self) -> Ref:
        return self.target if self.is_load else self.source

    @property
    def in_global(self) -> Ref:
        return self.source if self.is_load else self.target

    @property
    def tile(self) -> Tile:
        assert isinstance(self.in_shared.buffer, Tile)
        return self.in_shared.buffer


@roles(target="updated", left="source", right="source", over="axis")
@frozen(eq=False, repr=False)
class TileMatmul(Statement):
    """A warp, or with `wgmma` a warp group, adds the product of two matrices to the registers from `target` on.

    `left` and `right` are the matrices' first elements, and `shape` is (rows, columns, depth). An operand is
    `transposed` if the rows of its tile run across the summed axis. The sum starts afresh for each run of `over`.
    `left` may instead be float32 registers that are laid out as results are. They are rounded to the dtype of `right`.
    """

    target: Ref
    left: Ref
    right: Ref
    shape: tuple[int, ...]
    transposed: tuple[bool, ...]
    over: tuple[Var, ...]
    wgmma: bool = False
    origin: Origin = NOWHERE


@roles(state="updated", over="axis", split="axis")
@frozen(eq=False, repr=False)
class Reduce(Statement):
    """Reduce a thread's own `values` along the loops `over`. The `state` is complete at the `Exchange` that names it.

    Each step of the loops `split` is to have an accumulator of its own. With `rising`, the last value only ever grows.
    """

    state: tuple[Ref, ...]
    combiner: Combiner
    values: tuple[Expr, ...]
    over: tuple[Var, ...]
    mask: Mask = ()
    split: tuple[Var, ...] = ()
    rising: bool = False
    origin: Origin = NOWHERE


@roles(targets="written", row="axis")
@frozen(eq=False, repr=False)
class Scan(Statement):
    """Define `targets` as the running state of `values` along the axes of a `row`, whose biggest steps come first."""

    targets: tuple[Var, ...]
    combiner: Combiner
    values: tuple[Expr, ...]
    row: tuple[Var, ...]
    bindings: tuple[Binding, ...]
    mask: Mask = ()
    origin: Origin = NOWHERE


@frozen(eq=False, repr=False)
class TileSort(Statement):
    """The block sorts the first `length` elements in each of the `rows` of a matrix in shared memory, stably.

    The elements stay where they are: each row of `target` gets the positions of the first `kept`, in order. Both
    references are to the first element. `kept` and `capacity`, which is at least `length`, are powers of two.
    """

    target: Ref
    source: Ref
    order: Order
    rows: int
    length: Expr
    capacity: int
    kept: int
    origin: Origin = NOWHERE


@roles(rows="mentioned", columns="mentioned")
@frozen(eq=False, repr=False)
class Epilogue(Statement):
    """The block's threads are to share the loops over `rows` and `columns`, `at_once` vectors of `width` at a time.

    With an `alignment` the width is 1, and a warp's part of each row of the first store starts at a multiple of that.
    """

    rows: Step
    columns: Step
    width: int
    at_once: int
    alignment: int = 0

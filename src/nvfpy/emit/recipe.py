"""A finished schedule as plain data. It is all that lowering sees, and so the key of a compiled kernel."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple

from attrs import frozen

from nvfpy.gpu import Gpu
from nvfpy.ir.kernel import GridMethod
from nvfpy.ir.requests import Requests
from nvfpy.segment.stage import Affine, Lookup, Size, Structure

Role = Literal["serial", "unroll", "vector", "thread", "cluster", "block", "matrix"]
Instruction = Literal["mma", "wgmma"]
TILE: tuple[Role, ...] = ("unroll", "vector")
PARALLEL: tuple[Role, ...] = ("thread", "cluster", "block")


@frozen
class Split:
    """`axis` = `outer` * (extent of `inner`) + `inner`. `size` is the extent of `inner`, or else of `outer`."""

    axis: int
    outer: int
    inner: int
    size: Size
    sizes_inner: bool
    exact: bool


@frozen
class Merge:
    """`axis` = `slow` * (extent of `fast`) + `fast`.

    `seamless` has the terms of each index that is contiguous across the two axes, and so has one stride along `axis`.
    """

    axis: int
    slow: int
    fast: int
    seamless: tuple[tuple, ...]

    def join(self, strides: dict[Any, Any]) -> None:
        """In a seamless index's strides by axis, replace the two merged axes by the one that they became."""
        if self.slow in strides and self.fast in strides:
            del strides[self.slow]
            strides[self.axis] = strides.pop(self.fast)


@frozen
class Align:
    """`shifted` = `axis` + the distance of the row's start in `at` from a multiple of `width`.

    If `by_block`, all rows of a block have the same distance: each other axis of `at` is either bound to blocks, or is
    in `cyclic` and distributed cyclically over a multiple of `width` blocks.
    """

    axis: int
    shifted: int
    at: Affine
    width: int
    by_block: bool = False
    cyclic: tuple[int, ...] = ()

    @property
    def varies_with(self) -> int:
        """A bit for each of the stage's axes along which the shift changes within a block."""
        return 0 if self.by_block else sum(1 << atom for atom, _ in self.at.terms if isinstance(atom, int))


Transform = Split | Merge | Align


class Leaf(NamedTuple):
    axis: int
    role: Role


class Dimension(NamedTuple):
    axis: int | Lookup
    stride: Size


class SharedTile(NamedTuple):
    """A block's part of an access goes through shared memory.

    `axes` span the tile, slowest in global memory first. Threads copy `width` elements at a time. If `swizzle` is
    set, the lanes that compute on the tile are that many rows apart along the axis `across`, and the layout is
    permuted to spare them bank conflicts. A `flat` tile is one contiguous run in global memory, and is copied as such.

    With a `panel`, the tile is stored in strips that many elements wide, as TMA, `wgmma` and `ldmatrix` expect. With
    `dimensions`, those of its tensor map, TMA copies it. A matmul's operands hold `zeros` past the array's edges.
    One that is the `same_as` another operand is not copied again. Along each axis, so many `repeats` of
    its steps share an element. If the tile's rows lie in separate pages, each `run` of so many lies in one.

    Where `align` shifts the tile's axis `shifted` differently in each row, the tile starts one width of alignment
    earlier along it. It is then a rectangle that holds every row's elements.
    """

    value: int
    axes: tuple[int, ...]
    width: int
    across: int | None
    swizzle: int
    flat: bool
    panel: int = 0
    dimensions: tuple[Dimension, ...] = ()
    zeros: bool = False
    same_as: int | None = None
    repeats: tuple[int, ...] = ()
    run: int = 0
    shifted: int | None = None


class MatrixTile(NamedTuple):
    """Tensor cores compute a `fold`, by multiplying `left` and `right` over the axes `rows`, `columns` and `depth`.

    `registers` are the leaves that number a thread's results, in the order that the instruction wants. If `left` has
    no shared tile, `operand` are those that number a thread's elements of it. The last of `lanes` runs along the
    columns. With an `operand` it is no thread axis of its own: it counts the same lanes as the leaf `same_lanes`.
    """

    instruction: Instruction
    fold: int
    left: int
    right: int
    rows: int
    columns: int
    depth: int
    registers: tuple[int, ...]
    lanes: tuple[int, ...]
    operand: tuple[int, ...] = ()
    same_lanes: int | None = None

    @property
    def consumed(self) -> tuple[int, ...]:
        """The leaves that the instruction itself steps through."""
        return *self.registers, *self.lanes, *(self.operand or (self.depth,))


class EpilogueLayout(NamedTuple):
    """A block's `rows` by `columns` of the matmul result `value` change layout through shared memory.

    Afterwards each thread takes `at_once` vectors of `width` elements in each step. With an `alignment`, each row is
    shifted so that warps store from a multiple of so many elements on. The shared tile is swizzled, unless its rows
    have `padding`.
    """

    value: int
    rows: int
    columns: int
    width: int
    at_once: int
    alignment: int = 0
    padding: int = 0


class Ahead(NamedTuple):
    """The load `value` runs ahead in the loop over `axis`: in registers, or in a circular buffer of `stages`."""

    value: int
    axis: int
    stages: int


class Hinted(NamedTuple):
    """The load `value` is prefetched into L2 `steps` iterations of `axis` ahead, or blocks ahead if that is None."""

    value: int
    axis: int | None
    steps: int


class Privatized(NamedTuple):
    """A block accumulates the scatter `value` in shared memory, in `copies` of the `size` places from `start` on."""

    value: int
    start: Affine
    size: int
    copies: int


@frozen(cache_hash=True)
class Recipe:
    structure: Structure
    gpu: Gpu
    transforms: tuple[Transform, ...]
    constants: tuple[tuple[int, int], ...]  # (axis, extent) for the extents that the kernel is compiled for.
    leaves: tuple[Leaf, ...]
    index_bits: int
    kept: tuple[int, ...] = ()  # Values that stay in registers from one sweep over a row to the next.
    tiles: tuple[SharedTile, ...] = ()
    factored: tuple[int, ...] = ()  # Axes with an accumulator for each step.
    grid_method: GridMethod = "last_block"
    resident_blocks: int = 0
    requests: Requests = frozenset()
    ahead: tuple[Ahead, ...] = ()
    alternating: tuple[int, ...] = ()  # Serial axes whose iterations take turns between two sets of shared buffers.
    tight: tuple[int, ...] = ()  # Padded axes that are known to need all of their steps.
    backwards: tuple[int, ...] = ()  # Axes that run from their last step to their first.
    matmuls: tuple[MatrixTile, ...] = ()
    epilogue: EpilogueLayout | None = None
    hints: tuple[Hinted, ...] = ()
    privatized: tuple[Privatized, ...] = ()
    mirrored: tuple[int, ...] = ()  # Two block axes along which the tiles (i, j) and (j, i) follow each other.
    assembled: int | None = None  # The axis of a block's rows of the concatenation, if it joins them in shared memory.

    @property
    def arch(self) -> str:
        """Code with `wgmma` runs on Hopper alone, and has a target of its own."""
        return self.gpu.arch + "a" * any(matmul.instruction == "wgmma" for matmul in self.matmuls)

    @property
    def has_producer_warp(self) -> bool:
        return any(tile.dimensions and tile.value == each.value for tile in self.tiles for each in self.ahead)

"""What a schedule's verbs take and return: the loops, memory accesses and reductions of a stage.

Users hold these objects, so they show only the documented names. `State` keeps what else the compiler knows of them.
"""

from __future__ import annotations

from math import gcd

from attrs import define

from nvfpy.dtypes import DType
from nvfpy.emit.recipe import Role


@define(eq=False, repr=False)
class Axis:
    """A loop of the stage. It runs `along` the rows that are reduced or scanned, or else from one row to the next."""

    name: str
    extent: int
    along: bool
    is_inner: bool = False  # Whether a nested matmul sums it, for each element of the row. It is `along` too.
    role: Role = "serial"

    def __repr__(self) -> str:
        return f"{self.name}({self.extent})" + (f":{self.role}" if self.role != "serial" else "")


Strides = dict[Axis, int | None]  # None if the stride varies. An axis that is left out has stride 0.


@define(eq=False, repr=False)
class Access:
    """A load or a store of the stage."""

    name: str
    start: tuple[int, int]  # The array, and the offset in it.
    dtype: DType
    is_store: bool
    bytes: int  # Roughly how many distinct bytes it touches.
    is_plain: bool  # Whether the address is just a stride times each axis: no gather, concat or uneven reshape.
    is_gathered: bool  # Whether the address depends on data.
    _offset: int
    _strides: Strides  # The verbs keep these up to date.
    _spacings: dict[Axis, int]  # Along the stage's first axes, if it is not plain.

    def __repr__(self) -> str:
        return f"{'store to' if self.is_store else 'load of'} {self.name}"

    def stride(self, axis: Axis) -> int | None:
        """Elements from one step of the axis to the next: 0 for a broadcast, None if it varies."""
        return self._strides.get(axis, 0)

    def spacing(self, axis: Axis) -> int:
        """Like the stride's magnitude, but where that varies, what a step usually moves by. 0 if that is unknown."""
        stride = self.stride(axis)
        return self._spacings.get(axis, 0) if stride is None else abs(stride)

    def alignment(self, axis: Axis) -> int:
        """The greatest power of two, up to 16 elements, that divides the address wherever `axis` is zero."""
        others = [stride for other, stride in self._strides.items() if other is not axis and stride is not None]
        return gcd(16, self._offset, *others)


@define(eq=False)
class Reduction:
    """A reduction, scan or sort of the stage."""

    name: str
    is_scan: bool
    along: bool  # Whether it runs along the rows, as most do, or across them.
    commutative: bool
    state_bytes: int
    broadcast_back: bool  # Whether work along the row waits for the result.
    is_sort: bool = False
    key_bytes: int = 0  # Of the operand that decides a sort's order.
    kept: int = 0  # A power of two that covers the elements that a sort keeps, unless it keeps all.
    factors: tuple[Access, ...] = ()  # The loads that it multiplies, if it is a matmul that tiles can serve.
    is_nested: bool = False  # Whether it is a matmul that is computed for each element of the other reductions' rows.
    is_rescaled: bool = False  # Whether its terms are relative to a running maximum.
    suits_tensor_cores: bool = False
    result_bytes: int = 0  # Of one matmul result, once rounded.
    cost_after: int = 0  # Roughly the instructions that the epilogue spends on each matmul result.

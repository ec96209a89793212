"""How wide a stage's vectors can be, and what it takes to align them."""

from collections.abc import Sequence

from nvfpy.gpu import VECTOR_BYTES
from nvfpy.schedule.heuristics.common import LONG_BODY, WORTH_TAILORING
from nvfpy.schedule.schedule import Access, Axis, Schedule

_MIN_ALIGNED_VECTORS = 16  # In a row, for its two ragged ones to be rare.
_HALVES_BELOW = 128  # Vectors in a row. With fewer, ragged edges cost more than vectors of half the width.


def vector_width(s: Schedule, accesses: Sequence[Access], axis: Axis) -> int:
    """As many elements as make 16 bytes of the widest dtype that is contiguous along the axis."""
    sizes = [access.dtype.itemsize for access in accesses if access.stride(axis) == 1]
    return VECTOR_BYTES // max(sizes) if sizes and s.cost < LONG_BODY else 1


def natural_width(access: Access, axis: Axis, width: int) -> int:
    """The widest vector, up to `width`, that is aligned in every row of the access and divides it."""
    return min(width, access.alignment(axis), axis.extent & -axis.extent)


def main_access(big: Sequence[Access], axis: Axis) -> Access:
    """The one to align. Loads can be realigned, so it is a store if there is one."""
    return next((access for access in big if access.is_store and access.stride(axis) == 1), big[0])


def can_align(axis: Axis, access: Access, original: Sequence[Axis], width: int) -> bool:
    long_enough = axis.extent >= _MIN_ALIGNED_VECTORS * width
    return long_enough and axis in original and access.stride(axis) == 1 and access.is_plain


def vectors_along(s: Schedule, axis: Axis, big: Sequence[Access], original: Sequence[Axis]) -> tuple[Axis, int]:
    """Cut the contiguous axis of the rows into aligned vectors. Returns the axis that counts them, and their width."""
    width, main = vector_width(s, big, axis), main_access(big, axis)
    if (natural := natural_width(main, axis, width)) < width:
        half_will_do = 2 * natural == width > 2 and axis.extent < _HALVES_BELOW * width
        if can_align(axis, main, original, width) and not half_will_do:
            axis = s.align(axis, main, width) if main.alignment(axis) < width else axis
        else:
            width = natural
    return s.vectorize(axis, width), width


def can_deal_out(rows: Axis, columns: Axis, access: Access, original: Sequence[Axis], width: int, fewest: int) -> bool:
    """Whether the rows are misaligned, and are enough to pay for the partial results that `deal_out` brings."""
    is_odd = natural_width(access, columns, width) < width and can_align(columns, access, original, width)
    is_large = rows.extent >= fewest and rows.extent * columns.extent >= WORTH_TAILORING
    return is_odd and is_large and rows in original and bool(access.stride(rows))


def deal_out(s: Schedule, rows: Axis, columns: Axis, access: Access, width: int) -> tuple[Axis, Axis]:
    """Give each block rows that are `width` apart. Returns the rest of the rows, and the shifted columns.

    Such rows are misaligned alike, so a thread moves aligned vectors and still keeps its columns, for sums across rows.
    """
    s.across_blocks("second_kernel")
    rows, turn = s.split(rows, width)
    s.bind(turn, "block")
    return rows, s.align(columns, access, width)

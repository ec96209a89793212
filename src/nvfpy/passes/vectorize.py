"""Turn a vector loop around one contiguous load or store into wide accesses, of up to 16 bytes.

    for v in vector(8): x[v] = load in[i * 8 + v]    ->    x[0] = load in[i * 8] width=8

The width is what alignment can be proved for. A load from global memory that is not aligned reads the two aligned
vectors around its elements and shifts them, which beats many narrow loads. Anything else stays a plain unrolled loop.
"""

from math import gcd

from attrs import evolve

from nvfpy.gpu import VECTOR_BYTES
from nvfpy.ir import algebra
from nvfpy.ir.collectives import constant, repeat
from nvfpy.ir.expr import ZERO, Expr, Ref, substitute, substitution
from nvfpy.ir.kernel import For, KernelIR, Load, Statement, Store
from nvfpy.ir.traverse import map_expressions, rewrite

_MIN_REALIGNED = 4  # Fewer accesses than this are cheaper than the shift.


def vectorize(kernel: KernelIR) -> KernelIR:
    return rewrite(kernel, _widen)


def _widen(loop: Statement) -> Statement | list[Statement] | None:
    if not isinstance(loop, For) or loop.kind != "vector":
        return None
    narrow = evolve(loop, kind="unroll")
    match loop.body:
        case (Load(Ref() as registers, memory) | Store(memory, Ref() as registers) as access,) if (
            access.order == "plain"
        ):
            pass
        case _:
            return narrow
    index, extent = loop.index, constant(loop.extent)
    contiguous = algebra.slope(memory.offset, index) == 1 and algebra.slope(registers.offset, index) == 1
    if not contiguous or access.width > 1 or any(index in guard.uses for guard in access.mask):
        return narrow

    def aligned_width(offset: Expr, most: int) -> int:
        return gcd(algebra.multiple_of(substitute(offset, {index: ZERO})), most)

    widest = aligned_width(registers.offset, gcd(extent, VECTOR_BYTES // memory.dtype.itemsize))
    width = aligned_width(memory.offset, widest)
    can_shift = isinstance(access, Load) and memory.buffer.space == "global" and widest * memory.dtype.itemsize >= 4
    if can_shift and widest // width >= _MIN_REALIGNED:
        wide, width = evolve(access, width=widest, realign=True), widest  # type: ignore[arg-type]
    elif width > 1:
        wide = evolve(access, width=width)
    else:
        return narrow
    return repeat("chunk", extent // width, lambda chunk: [map_expressions(wide, substitution({index: chunk * width}))])

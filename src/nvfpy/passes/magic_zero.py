"""Stop the CUDA compiler from keeping values alive that are cheaper to compute again, by mixing in an opaque zero.

    for u: total = total + float(x[u])             for u: total = total + float(x[u])
    for u: y[u] = float(x[u]) / total        ->    disguise x with zero
                                                   for u: y[u] = float(x[u]) / total

Left alone, ptxas sees that two passes unpack the same 16-bit values, keeps the floats, and spills. The zero is a
kernel parameter. Each use shifts it differently, or two XORs would cancel.
"""

from itertools import count

from nvfpy.dtypes import UINT32
from nvfpy.ir.dependence import effects_of
from nvfpy.ir.expr import Buffer, Const, Param, Ref, call
from nvfpy.ir.kernel import Body, Disguise, For, KernelIR, Load, Move, Statement
from nvfpy.ir.traverse import map_bodies, walk


def magic_zero(kernel: KernelIR) -> KernelIR:
    if "magic_zero:values" not in kernel.requests:
        return kernel
    zero, shifts = Param("zero", UINT32, source=Const(0, UINT32)), count()
    loaded = [s.target.buffer for s in walk(kernel) if isinstance(s, Load | Move) and isinstance(s.target, Ref)]
    packed = [buffer for buffer in dict.fromkeys(loaded) if _is_packed(buffer)]

    def disguise(body: Body, seen: set[Buffer]) -> Body:
        result: list[Statement] = []
        filled = set(seen)
        for statement in body:
            reads, writes = effects_of(statement)
            if isinstance(statement, For) and statement.kind == "serial":  # Each iteration is a new use.
                result.append(map_bodies(statement, lambda inner: disguise(inner, filled - writes)))  # noqa: B023
                continue
            used = [buffer for buffer in packed if buffer in reads and buffer not in writes]
            for buffer in used:
                if buffer in seen:
                    result.append(
                        Disguise(buffer[0], call("bitwise_right_shift", zero, Const(next(shifts) % 32, UINT32)))
                    )
            seen = (seen | set(used)) - writes
            filled.update(buffer for buffer in packed if buffer in writes)
            result.append(statement)
        return tuple(result)

    return map_bodies(kernel, lambda body: disguise(body, set()))


def _is_packed(buffer: Buffer) -> bool:
    return (
        buffer.dtype.itemsize < 4
        and isinstance(buffer.size, Const)
        and buffer.size.value * buffer.dtype.itemsize % 4 == 0
    )

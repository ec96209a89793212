"""Run the marked loads one iteration ahead, so that their latency hides behind the iteration's work.

    for i in serial(n):                       x_next = load in[0] if 0 < n
        x = load in[i] prefetch=(i, 1)        for i in serial(n):
        total = total + x               ->        x = x_next
                                                  x_next = load in[i + 1] if i + 1 < n
                                                  total = total + x

A load can move only if the loop writes nothing that it reads. An empty loop and the step past the end touch no memory.
"""

from math import gcd

from attrs import evolve

from nvfpy.gpu import VECTOR_BYTES
from nvfpy.ir.collectives import constant, repeat
from nvfpy.ir.dependence import own_effects
from nvfpy.ir.expr import ZERO, Buffer, Expr, Ref, Var, array
from nvfpy.ir.kernel import Assign, For, KernelIR, Load, Move, Statement
from nvfpy.ir.prefetch import Nest, marked_loads, replaced
from nvfpy.ir.traverse import rewrite, walk


def loop_rotation(kernel: KernelIR) -> KernelIR:
    return rewrite(kernel, _rotate) if "loop_rotation" in kernel.requests else kernel


def _rotate(loop: Statement) -> list[Statement] | None:
    if not isinstance(loop, For) or loop.kind != "serial" or not (marked := marked_loads(loop)):
        return None
    nests: list[Nest] = []
    handovers: list[Statement] = []
    in_place: dict[Statement, list[Statement]] = {}
    for loops, load in marked:
        name = load.target.name if isinstance(load.target, Var) else load.target.buffer.name
        shape: dict[Expr, int] = {inner.index: constant(inner.extent) for inner in loops}
        early = array(f"{name}_next", load.target.dtype, "register", shape)
        nests.append(Nest(loops, evolve(load, target=early, prefetch=None)))
        in_place[load] = []
        if isinstance(load.target, Var) and not loops:
            handovers.append(Assign(load.target, early))
        elif isinstance(load.target, Ref) and _can_be_filled_first(load, load.target, early, loop):
            handovers += _copy(load.target.buffer, early.buffer)
        else:
            current = array(name, early.dtype, "register", shape)
            handovers += _copy(current.buffer, early.buffer)
            in_place[load] = [Assign(load.target, current)]
    body = (*handovers, *[nest.at(loop, loop.index + 1) for nest in nests], *replaced(loop.body, in_place))
    return [*[nest.at(loop, ZERO) for nest in nests], evolve(loop, body=body)]


def _can_be_filled_first(load: Load, target: Ref, early: Ref, loop: For) -> bool:
    """Whether the load fills all of its registers, laid out as `early`, and is the body's first to touch them."""
    if target.offset is not early.offset or target.buffer.size is not early.buffer.size:
        return False
    effects = {statement: own_effects(statement) for statement in walk(loop.body)}
    users = [statement for statement, (reads, writes) in effects.items() if target.buffer in reads | writes]
    return users[0] is load and not any(target.buffer in effects[other].writes for other in users[1:])


def _copy(to: Buffer, source: Buffer) -> list[Statement]:
    size = constant(source.size)
    width = gcd(size, max(VECTOR_BYTES // source.dtype.itemsize, 1))
    if width == 1:
        return repeat("e", size, lambda e: [Assign(to[e], source[e])])
    return repeat("e", size // width, lambda e: [Move(to[e * width], source[e * width], width)])

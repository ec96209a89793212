"""The statements that CUDA C++ has no spelling for, as PTX; and the way back, by which the simulator reads it."""

import re

from nvfpy.dtypes import INDEX, INT32
from nvfpy.ir import algebra
from nvfpy.ir.expr import ZERO, Ref, Var, as_expr, call, cast
from nvfpy.ir.kernel import Asm, AsyncCommit, AsyncCopy, AsyncWait, Barrier, Clock, Statement

_CLUSTER_BARRIERS = {
    None: "barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;",
    "arrive": "barrier.cluster.arrive.relaxed.aligned;",
    "wait": "barrier.cluster.wait.aligned;",
}
_COMMIT = "cp.async.commit_group;"
_CLOCK = "mov.u64 %0, %%clock64;"


def as_asm(statement: Statement) -> Asm | None:
    match statement:
        case Barrier("cluster", half):
            return Asm(_CLUSTER_BARRIERS[half], clobbers_memory=half != "arrive")
        case AsyncCopy():
            return _copy(statement)
        case AsyncCommit():
            return Asm(_COMMIT)
        case AsyncWait(pending):
            return Asm(f"cp.async.wait_group {pending};")
        case Clock(target):
            return Asm(_CLOCK, target)
    return None


def _copy(copy: AsyncCopy) -> Asm:
    source, size = copy.source, copy.width * copy.source.dtype.itemsize
    text = f"cp.async.{'cg' if size == 16 else 'ca'}.shared.global [%0], [%1], {size}"  # Only 16 bytes can bypass L1.
    if copy.present is None:
        return Asm(f"{text};", copy.target, source, (), copy.mask, origin=copy.origin)
    # The last operand is how many bytes to read. Even for none, the address is kept a valid one.
    source = source.buffer[call("where", algebra.less(0, copy.present), source.offset, ZERO)]
    to_read = cast(copy.present * source.dtype.itemsize, INT32)
    return Asm(f"{text}, %2;", copy.target, source, (to_read,), copy.mask, origin=copy.origin)


def meaning_of(asm: Asm) -> Statement | None:
    for half, text in _CLUSTER_BARRIERS.items():
        if asm.text == text:
            return Barrier("cluster", half)  # type: ignore[arg-type]
    if asm.text == _COMMIT:
        return AsyncCommit()
    if asm.text == _CLOCK and isinstance(asm.target, Var):
        return Clock(asm.target)
    if found := re.fullmatch(r"cp\.async\.wait_group (\d+);", asm.text):
        return AsyncWait(int(found[1]))
    found = re.fullmatch(r"cp\.async\.c[ag]\.shared\.global \[%0\], \[%1\], (\d+)(, %2)?;", asm.text)
    if found and isinstance(asm.target, Ref) and asm.source is not None:
        itemsize = asm.source.dtype.itemsize
        present = call("index_div", cast(asm.inputs[0], INDEX), as_expr(itemsize)) if asm.inputs else None
        return AsyncCopy(asm.target, asm.source, asm.mask, int(found[1]) // itemsize, present, asm.origin)
    return None

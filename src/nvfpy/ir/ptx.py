"""The statements that CUDA C++ has no spelling for, as PTX; and the way back, by which the simulator reads it."""

import re

from nvfpy.dtypes import INT32
from nvfpy.ir import algebra
from nvfpy.ir.expr import ZERO, Const, Ref, Var, call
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
    if not copy.present:
        return Asm(f"{text};", copy.target, source, (), copy.mask, origin=copy.origin)
    # The last operand is how many bytes to read. Even for none, the address is kept a valid one.
    present = algebra.all_of(copy.present)
    source = source.buffer[call("where", present, source.offset, ZERO)]
    to_read = call("where", present, Const(size, INT32), Const(0, INT32))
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
        size = Const(int(found[1]), INT32)
        present = tuple(call("equal", to_read, size) for to_read in asm.inputs)
        return AsyncCopy(asm.target, asm.source, asm.mask, size.value // asm.source.dtype.itemsize, present, asm.origin)
    return None

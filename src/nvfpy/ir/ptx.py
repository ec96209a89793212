"""The statements that CUDA C++ has no spelling for, as PTX; and the way back, by which the simulator reads it."""

import re

from nvfpy.ir.expr import Ref, Var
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
        case AsyncCopy(target, source, mask, width, origin):
            size = width * source.dtype.itemsize
            cache = "cg" if size == 16 else "ca"  # Only the widest copy can bypass L1.
            return Asm(f"cp.async.{cache}.shared.global [%0], [%1], {size};", target, source, mask, origin=origin)
        case AsyncCommit():
            return Asm(_COMMIT)
        case AsyncWait(pending):
            return Asm(f"cp.async.wait_group {pending};")
        case Clock(target):
            return Asm(_CLOCK, target)
    return None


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
    found = re.fullmatch(r"cp\.async\.c[ag]\.shared\.global \[%0\], \[%1\], (\d+);", asm.text)
    if found and isinstance(asm.target, Ref) and asm.source is not None:
        return AsyncCopy(asm.target, asm.source, asm.mask, int(found[1]) // asm.source.dtype.itemsize, asm.origin)
    return None

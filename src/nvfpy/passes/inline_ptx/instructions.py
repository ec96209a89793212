"""The statements that CUDA C++ has no spelling for, as PTX."""

from attrs import evolve

from nvfpy.dtypes import FLOAT32, FLOAT64, INT32, DType
from nvfpy.gpu import VECTOR_BYTES
from nvfpy.ir.bulk import (
    BulkCopy,
    MbarrierArrive,
    MbarrierInit,
    MbarrierInvalidate,
    MbarrierWait,
    ProxyFence,
    SetRegisters,
)
from nvfpy.ir.kernel import (
    Asm,
    AsyncCommit,
    AsyncCopy,
    AsyncWait,
    Barrier,
    CacheHint,
    Clock,
    KernelIR,
    Statement,
    Store,
)
from nvfpy.ir.matrices import GroupMma, MatrixFence, MatrixLoad, Mma, Operand
from nvfpy.scalar.expr import TRUE, Expr, Ref, cast, constant
from nvfpy.scalar.matrix_formats import FORMATS
from nvfpy.scalar.origin import NOWHERE

_CLUSTER_BARRIERS = {
    None: "barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;",
    "arrive": "barrier.cluster.arrive.relaxed.aligned;",
    "wait": "barrier.cluster.wait.aligned;",
}
_COMMITS = {
    "copy": "cp.async.commit_group;",
    "bulk": "cp.async.bulk.commit_group;",
    "matrix": "wgmma.commit_group.sync.aligned;",
}
_WAITS = {
    "copy": "cp.async.wait_group",
    "bulk": "cp.async.bulk.wait_group.read",
    "matrix": "wgmma.wait_group.sync.aligned",
}
_FENCES = {"accesses": "fence.proxy.async.shared::cta;", "mbarriers": "fence.mbarrier_init.release.cluster;"}
# An mbarrier that other blocks signal needs cluster scope. There `.release` waits for the thread's global writes and
# `.acquire` empties the L1 cache, so the operations are relaxed, and these fences order shared memory alone.
# Before PTX 8.6 there is neither, and the operations keep their default order.
_RELEASE_SHARED = "fence.release.sync_restrict::shared::cta.cluster;"
_ACQUIRE_SHARED = "fence.acquire.sync_restrict::shared::cluster.cluster;"
_SWIZZLE_MODES = {128: 1, 64: 2, 32: 3}
_ACCUMULATORS = {FLOAT32: "f32", FLOAT64: "f64", INT32: "s32"}


def as_asm(statement: Statement, kernel: KernelIR) -> Asm | None:
    asm = _of_synchronisation(statement, kernel) or _of_work(statement, kernel)
    mask, origin = getattr(statement, "mask", ()), getattr(statement, "origin", NOWHERE)
    return asm and evolve(asm, mask=mask, origin=origin, meaning=statement)


def _of_synchronisation(statement: Statement, kernel: KernelIR) -> Asm | None:
    is_relaxed = kernel.cluster > 1 and kernel.gpu.has_ptx_86
    release, acquire = (
        f".{'relaxed' if is_relaxed else order}.cluster" * (kernel.cluster > 1) for order in ("release", "acquire")
    )
    match statement:
        case Barrier("cluster", half):
            return Asm(_CLUSTER_BARRIERS[half], clobbers_memory=half != "arrive")
        case Barrier("block", threads=threads) if threads:
            return Asm(f"bar.sync 1, {threads};")
        case AsyncCommit(kind):
            return Asm(_COMMITS[kind])
        case AsyncWait(pending, kind, results):
            # Naming the results keeps the CUDA compiler from reading them early.
            return Asm(f"{_WAITS[kind]} {pending};", updated=_whole(results))
        case MatrixFence(written):
            return Asm("wgmma.fence.sync.aligned;", updated=_whole(written))
        case ProxyFence(of):
            return Asm(_FENCES[of])
        case MbarrierInit(barrier, count):
            return Asm(f"mbarrier.init.shared::cta.b64 [%0], {count};", barrier)
        case MbarrierInvalidate(barrier):
            return Asm("mbarrier.inval.shared::cta.b64 [%0];", barrier)
        case MbarrierArrive(barrier, _, 0, None):
            return Asm("mbarrier.arrive.shared::cta.b64 _, [%0];", barrier)
        case MbarrierArrive(barrier, _, expected, None):
            return Asm(f"mbarrier.arrive.expect_tx{release}.shared::cta.b64 _, [%0], {expected};", barrier)
        case MbarrierArrive(barrier, _, 0, rank) if rank is not None:
            lines = [".reg .b32 there;", "mapa.shared::cluster.u32 there, %0, %1;"]
            lines += [_RELEASE_SHARED] * (statement.releases and is_relaxed)
            lines.append(f"mbarrier.arrive{release}.shared::cluster.b64 _, [there];")
            return Asm(_scoped(*lines), barrier, inputs=(cast(rank, INT32),))
        case MbarrierWait(barrier, parity):
            lines = [f"again: mbarrier.try_wait.parity{acquire}.shared::cta.b64 done, [%0], %1;", "@!done bra again;"]
            lines += [_ACQUIRE_SHARED] * is_relaxed
            return Asm(_scoped(".reg .pred done;", *lines), barrier, inputs=(cast(parity, INT32),))
    return None


def _of_work(statement: Statement, kernel: KernelIR) -> Asm | None:
    match statement:
        case AsyncCopy():
            return _copy(statement)
        case BulkCopy():
            return _bulk_copy(statement, kernel)
        case Store(target, value, rank=rank, barrier=barrier) if rank and barrier:
            kind = f"{'f' if value.dtype.kind == 'f' else 'b'}{8 * value.dtype.itemsize}"
            lines = [
                ".reg .b32 to, mail;",
                "mapa.shared::cluster.u32 to, %0, %3; mapa.shared::cluster.u32 mail, %1, %3;",
            ]
            lines.append(f"st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.{kind} [to], %2, [mail];")
            return Asm(_scoped(*lines), target, barrier, (value, cast(rank, INT32)))
        case CacheHint(source):
            return Asm("prefetch.global.L2 [%0];", source=source, clobbers_memory=False)
        case Clock(target):
            return Asm("mov.u64 %0, %%clock64;", target)
        case SetRegisters(count, gains):
            return Asm(f"setmaxnreg.{'inc' if gains else 'dec'}.sync.aligned.u32 {count};")
        case MatrixLoad(target, source, transposed):
            text = f"ldmatrix.sync.aligned.m8n8.x4{'.trans' * transposed}.shared.b16 {_listed(0, 4)}, [%4];"
            return Asm(text, source=source, written=_run(target, 4))
        case Mma():
            return _mma(statement, kernel.gpu.capability)
        case GroupMma():
            return _group_mma(statement)
    return None


def _copy(copy: AsyncCopy) -> Asm:
    source, size = copy.source, copy.width * copy.source.dtype.itemsize
    text = f"cp.async.{'cg' if size == 16 else 'ca'}.shared.global [%0], [%1], {size}"  # Only 16 bytes can bypass L1.
    if copy.present is None:
        return Asm(f"{text};", copy.target, source)
    # The last operand is how many bytes to read. With none, the address may lie outside the array.
    return Asm(f"{text}, %2;", copy.target, source, (cast(copy.present * source.dtype.itemsize, INT32),))


def _bulk_copy(copy: BulkCopy, kernel: KernelIR) -> Asm | None:
    rank, at = len(copy.at), tuple(cast(position, INT32) for position in copy.at)
    name = f"cp.async.bulk.tensor.{rank}d"
    if not copy.is_load:
        text = f"{name}.global.shared::cta.bulk_group [%{rank + 1}, {_listed(1, rank)}], [%0];"
        return Asm(text, source=copy.source, inputs=at, map=copy.map)
    if copy.barrier is None:
        return None
    space, cluster = "cta" if kernel.gpu.has_ptx_86 and not copy.multicast else "cluster", kernel.cluster
    name += f".shared::{space}.global.mbarrier::complete_tx::bytes"
    operands = f"[%0], [%{rank + 2}, {_listed(2, rank)}], [%1]"
    text = f"{name}.multicast::cluster\n{operands}, {2**cluster - 1};" if copy.multicast else f"{name}\n{operands};"
    return Asm(text, copy.target, copy.barrier, at, map=copy.map)


def _mma(mma: Mma, capability: int) -> Asm:
    kind, results, inputs = FORMATS[mma.dtypes[0]], _run(mma.target, 4), _run(mma.left, 4) + _run(mma.right, 2)
    types = f"row.col.{_types(mma.dtypes)}.{_ACCUMULATORS[kind.accumulator]}"
    earlier = _listed(0, 4) if mma.adds else "{0.0, 0.0, 0.0, 0.0}"
    text = f"mma.sync.aligned.m16n8k{kind.depth}.{types} {_listed(0, 4)}, {_listed(4, 4)}, {_listed(8, 2)}, {earlier};"
    if kind.accumulator is FLOAT64 and capability < 90:  # It has only a quarter of the shape: one word of each operand.
        quarters = [(_listed(word % 2 * 2, 2), _listed(4 + word, 1), _listed(8 + word // 2, 1)) for word in range(4)]
        text = "\n".join(f"mma.sync.aligned.m8n8k4.{types} {c}, {a}, {b}, {c};" for c, a, b in quarters)
    updated, written = (results, ()) if mma.adds else ((), results)
    return Asm(text, inputs=inputs, clobbers_memory=False, updated=updated, written=written)


def _group_mma(mma: GroupMma) -> Asm:
    count, kind, in_registers = mma.columns // 2, FORMATS[mma.right.dtype], mma.left.buffer.space == "register"
    inputs = (*(_run(mma.left, 4) if in_registers else _start_and_step(mma.left)), *_start_and_step(mma.right))
    lines = [".reg .b32 low; .reg .b64 a, b;"]
    lines += [] if in_registers else [_descriptor("a", count, mma.layouts[0])]
    lines.append(_descriptor("b", count + len(inputs) - 2, mma.layouts[1]))
    if mma.adds is not TRUE:
        lines.append(f".reg .pred adds; setp.ne.b32 adds, %{count + len(inputs)}, 0;")
        inputs += (cast(mma.adds, INT32),)
    lines.append(f"wgmma.mma_async.sync.aligned.m64n{mma.columns}k{kind.depth}.{_types(mma.dtypes)}")
    left, adds = _listed(count, 4) if in_registers else "a", "1" if mma.adds is TRUE else "adds"
    signs = ", 1, 1" * (kind.accumulator is FLOAT32)  # These negate neither operand.
    transposed = "".join(f", {int(layout.panel > 0)}" for layout in mma.layouts[in_registers:]) * kind.transposes
    lines.append(f"{_listed(0, count)}, {left}, b, {adds}{signs}{transposed};")
    return Asm(_scoped(*lines), inputs=inputs, updated=_run(mma.target, count))


def _start_and_step(operand: Ref) -> tuple[Expr, Expr]:
    """Kept apart, so that the descriptors of one buffer differ by one addition."""
    return operand.buffer[0], cast(operand.offset // (VECTOR_BYTES // operand.dtype.itemsize), INT32)


def _descriptor(name: str, first: int, layout: Operand) -> str:
    """In units of 16 bytes: the address, the step between panels, and the step between groups of eight lines."""
    between_panels, high = max(layout.panel >> 4, 1) << 16, 8 * layout.pitch >> 4 | _SWIZZLE_MODES[layout.pitch] << 30
    low = f"bfe.u32 low, %{first}, 4, 14; or.b32 low, low, {between_panels:#x}; add.s32 low, low, %{first + 1};"
    return f"{low} mov.b64 {name}, {{low, {high:#x}}};"


def _types(operands: tuple[DType, DType]) -> str:
    kind = FORMATS[operands[0]]
    return ".".join([_ACCUMULATORS[kind.accumulator], *(kind.names[dtype] for dtype in operands)])


def _run(first: Ref, count: int) -> tuple[Ref, ...]:
    return tuple(first.buffer[first.offset + step] for step in range(count))


def _whole(starts: tuple[Ref, ...]) -> tuple[Ref, ...]:
    return tuple(register for start in starts for register in _run(start, constant(start.buffer.size)))


def _listed(first: int, count: int) -> str:
    names = [f"%{number}" for number in range(first, first + count)]
    return "{" + ",\n".join(", ".join(names[start : start + 16]) for start in range(0, count, 16)) + "}"


def _scoped(*lines: str) -> str:
    return "{ " + "\n".join(lines) + " }"

"""Prints lowered kernel IR as CUDA C++. It decides nothing: it spells what the passes left."""

from __future__ import annotations

from collections.abc import Iterator

from nvfpy.codegen.helpers import CUDA_FILES, helpers_for
from nvfpy.codegen.interface import Interface, interface_of, parameters, stored_as
from nvfpy.codegen.spelling import Speller, is_scalar
from nvfpy.errors import PassError
from nvfpy.ir.bulk import Return, TensorMap
from nvfpy.ir.kernel import (
    Allocate,
    Asm,
    Assign,
    Atomic,
    Barrier,
    Body,
    Check,
    Disguise,
    For,
    HorizontalFusion,
    If,
    KernelIR,
    Load,
    Mask,
    Match,
    Move,
    Poll,
    Shuffle,
    Statement,
    Store,
    Wait,
    While,
)
from nvfpy.ir.requests import Request
from nvfpy.scalar.expr import Buffer, Call, Expr, Ref, Var

_BARRIERS = {"warp": "__syncwarp();", "block": "__syncthreads();"}
_SHUFFLES = {"index": "__shfl_sync", "xor": "__shfl_xor_sync", "up": "__shfl_up_sync"}


def print_cuda(kernel: KernelIR) -> tuple[str, Interface]:
    """A complete translation unit, and how to call the kernel in it."""
    return Printer(kernel).translation_unit()


def _indented(lines: Iterator[str] | list[str]) -> Iterator[str]:
    return (f"  {line}" for line in lines)


def _wrapped(operands: list[str]) -> str:
    return ",\n      ".join(", ".join(operands[start : start + 8]) for start in range(0, len(operands), 8))


class Printer(Speller):
    helper_files: tuple[str, ...] = CUDA_FILES
    constant = "const __grid_constant__"  # A parameter that is read where it lies, with no copy for each thread.

    def __init__(self, kernel: KernelIR) -> None:
        super().__init__()
        self.kernel = kernel

    def translation_unit(self) -> tuple[str, Interface]:
        kernel = self.kernel
        code = "\n".join(self.kernel_lines(kernel.name))
        code = "\n\n".join([*self.users_functions(), code])
        index = "int" if kernel.index_bits == 32 else "long long"
        types = f"typedef {index} index_t;\ntypedef unsigned {index} uindex_t;"
        source = "\n\n".join([types, *helpers_for(code, self.helper_files), code]) + "\n"
        return source, interface_of(kernel, kernel.name, self.name)

    def users_functions(self) -> list[str]:
        return [*self.definitions]

    def residency(self) -> int:
        """The second launch bound."""
        return self.kernel.resident_blocks

    def declarations(self, body: Body) -> list[tuple[str, str]]:
        """The type and name of each parameter."""
        used, written = parameters(body, self.kernel)
        found = []
        for each in used:
            kind = f"{self.constant} TensorMap" if isinstance(each, TensorMap) else each.dtype.cuda
            if isinstance(each, Buffer):
                # The CUDA compiler may move an access through a restricted pointer across a barrier.
                is_shared = each in written and Request.SHARED_TENSORS in self.kernel.requests
                restrict = " __restrict__" * (each.role == "tensor" and not is_shared)
                kind = "const " * (each not in written) + kind + "*" + restrict
            found.append((kind, self.name(each)))
        return found

    def kernel_lines(self, name: str) -> Iterator[str]:
        kernel = self.kernel
        fusions = [statement for statement in kernel.body if isinstance(statement, HorizontalFusion)]
        if fusions:
            signature = []
            for number, fusion in enumerate(fusions):
                members = " ".join(f"{kind} {name};" for kind, name in self.declarations(fusion.body))
                yield f"struct Instance{number} {{ {members} }};\n"
                signature.append(f"{self.constant} Table<Instance{number}, {fusion.count}> Table{number}")
        else:
            signature = [f"{kind} {name}" for kind, name in self.declarations(kernel.body)]
        bounds = f"{kernel.threads}, {self.residency()}" if kernel.resident_blocks else str(kernel.threads)
        cluster = f" __cluster_dims__({kernel.cluster}, 1, 1)" if kernel.cluster > 1 else ""
        yield f'extern "C" __global__ void __launch_bounds__({bounds}){cluster} {name}('
        yield ",\n".join(f"    {parameter}" for parameter in signature) + ") {"
        if kernel.shared_bytes:
            alignment = max([16, *(each.buffer.alignment for each in kernel.body if isinstance(each, Allocate))])
            yield f"  extern __shared__ __align__({alignment}) unsigned char shared_memory[];"
        yield f"  const index_t {self.name(kernel.thread)} = threadIdx.x, {self.name(kernel.block)} = blockIdx.x;"
        yield from _indented(self.fusions(fusions) if fusions else self.body(kernel.body))
        yield "}"

    def fusions(self, fusions: list[HorizontalFusion]) -> Iterator[str]:
        block, start = self.name(self.kernel.block), "0"
        for number, fusion in enumerate(fusions):
            table = f"Table{number}"
            end = f"{table}.end[{fusion.count - 1}]"
            yield f"{'} else ' * bool(number)}if ({block} < {end}) {{"
            yield f"  const int instance = {table}.find({block}, {start});"
            first = f"instance ? {table}.end[instance - 1] : {start}"
            yield f"  const index_t {self.name(fusion.block)} = {block} - ({first});"
            yield from (
                f"  {kind} {name} = {table}.row[instance].{name};" for kind, name in self.declarations(fusion.body)
            )
            yield from _indented(self.body(fusion.body))
            start = end
        yield "}"

    def body(self, body: Body) -> Iterator[str]:
        for statement in body:
            yield from self.statement(statement)

    def statement(self, statement: Statement) -> Iterator[str]:
        match statement:
            case For(index, extent, body, kind):
                yield "#pragma unroll 1" if kind == "serial" else "#pragma unroll"
                name = self.name(index)
                yield f"for (index_t {name} = 0; {name} < {self.operand(extent)}; {name}++) {{"
                yield from _indented(self.body(body))
                yield "}"
            case While(condition, body):
                yield f"while ({self.text(condition)}) {{"
                yield from _indented(self.body(body))
                yield "}"
            case If(condition, body, orelse):
                yield f"if ({self.text(condition)}) {{"
                yield from _indented(self.body(body))
                if orelse:
                    yield "} else {"
                    yield from _indented(self.body(orelse))
                yield "}"
            case Check():
                pass
            case _:
                yield from self.line(statement).splitlines()

    def line(self, statement: Statement) -> str:
        match statement:
            case Assign(target, value, mask):
                return self.guarded(mask, f"{self.target(target)} = {self.text(value)};")
            case Load():
                return self.load(statement)
            case Store():
                return self.guarded(statement.mask, self.store(statement))
            case Move(target, source, width):
                return f"store_vector<{width * target.dtype.itemsize}>(&{self.text(target)}, &{self.text(source)});"
            case Atomic(result, target, value, mask):
                only_releases = statement.order == "release" and result is None
                order = statement.order if statement.order == "relaxed" or only_releases else "acq_rel"
                added = f"{statement.op}_{order}(&{self.text(target)}, {self.text(value)})"
                return self.guarded(mask, f"{added};") if result is None else self.or_zero(result, added, mask)
            case Wait(source, value, mask):
                return self.guarded(mask, f"while (load_acquire(&{self.text(source)}) != {self.operand(value)}) {{}}")
            case Poll(target, source, mask):
                return self.guarded(
                    mask, f"while (!{self.text(target)}) {self.text(target)} = {self.volatile(source)};"
                )
            case Shuffle(target, value, mode, lane):
                return f"{self.target(target)} = {_SHUFFLES[mode]}(~0u, {self.text(value)}, {self.text(lane)});"
            case Match(target, value, bits):
                return f"{self.target(target)} = matching_lanes<{bits}>({self.text(value)});"
            case Barrier(scope, None) if scope in _BARRIERS:
                return _BARRIERS[scope]
            case Return():
                return "return;"
            case Asm():
                return self.asm(statement)
            case Disguise(Ref(buffer), zero):
                return f"disguise<sizeof({self.name(buffer)}) / 4>({self.name(buffer)}, {self.text(zero)});"
            case Allocate(buffer, address):
                kind, name = buffer.dtype.cuda, self.name(buffer)
                if buffer.space == "shared":
                    return f"{kind}* const {name} = ({kind}*)(shared_memory + {address});"
                return (
                    f"{kind} {name};" if is_scalar(buffer) else f"alignas(16) {kind} {name}[{self.text(buffer.size)}];"
                )
        raise PassError(f"`{statement}` has no CUDA form; the pipeline lacks the pass that lowers it")

    def load(self, load: Load) -> str:
        source, size = load.source, load.width * load.source.dtype.itemsize
        if load.width > 1:
            wanted = [self.mask(load.mask)] if load.mask else []
            if load.realign:
                where = [self.name(source.buffer), self.offset(source), *map(self.text, load.lanes)]
                where += ["0", str(load.width)] * (not load.lanes)
                return f"load_realigned<{size}>(&{self.text(load.target)}, {', '.join(where + wanted)});"
            return f"load_vector<{size}>(&{self.text(load.target)}, &{', '.join([self.text(source), *wanted])});"
        value = self.volatile(source) if load.order == "relaxed" else self.text(source)
        return self.or_zero(load.target, f"load_acquire(&{value})" if load.order == "acquire" else value, load.mask)

    def store(self, store: Store) -> str:
        target, value = self.text(store.target), self.text(store.value)
        if store.rank is not None:
            target = f"*in_block(&{target}, {self.text(store.rank)})"
        if store.width > 1:
            size = store.width * store.target.dtype.itemsize
            if size == 16 and store.target.buffer.space == "global":
                return f"store_{'evicting' if store.evict_first else 'global'}_16(&{target}, &{value});"
            return f"store_vector<{size}>(&{target}, &{value});"
        if store.order == "release":
            return f"store_release(&{target}, {value});"
        return f"{self.volatile(store.target) if store.order == 'relaxed' else target} = {value};"

    def asm(self, asm: Asm) -> str:
        def operand(expr: Expr, access: str = "") -> str:
            if isinstance(expr, Ref) and expr.buffer.space != "register":
                return self.address(expr)
            dtype = stored_as(expr.dtype, self.kernel)
            narrow, wide = "fd" if dtype.kind == "f" else "rl"
            return f'"{access}{wide if dtype.itemsize == 8 else narrow}"({self.text(expr)})'

        declared = ""
        results = [operand(each, "=") for each in asm.written] + [operand(each, "+") for each in asm.updated]
        if isinstance(asm.target, Var):
            declared = f"{asm.target.dtype.cuda} {self.name(asm.target)}; "
            results.append(operand(asm.target, "="))
        inputs = [operand(each) for each in (asm.target, asm.source) if isinstance(each, Ref)]
        inputs += [*map(operand, asm.inputs), *([f'"l"(&{self.name(asm.map)})'] if asm.map else [])]
        text = "\n    ".join(f'"{line} "' for line in asm.text.splitlines()).removesuffix(' "') + '"'
        sections = [text, _wrapped(results), _wrapped(inputs), '"memory"' * asm.clobbers_memory]
        colon = "\n    :" if "\n" in text else " :"
        joined = colon.join(f" {section}" * bool(section) for section in sections).strip(" :\n")
        return declared + self.guarded(asm.mask, f"asm volatile({joined});")

    def address(self, ref: Ref) -> str:
        if ref.buffer.space == "shared":
            return f'"r"((unsigned)__cvta_generic_to_shared(&{self.text(ref)}))'
        return f'"l"(__cvta_generic_to_global(&{self.text(ref)}))'

    def volatile(self, ref: Ref) -> str:
        return f"*(volatile {ref.dtype.cuda}*)&{self.text(ref)}"

    def target(self, target: Expr) -> str:
        return f"const {target.dtype.cuda} {self.name(target)}" if isinstance(target, Var) else self.text(target)

    def mask(self, mask: Mask) -> str:
        """The conjunction, in a form that can also stand before `?`."""
        is_choice = isinstance(mask[0], Call) and mask[0].op.name == "where"
        return self.text(mask[0]) if len(mask) == 1 and not is_choice else " && ".join(map(self.operand, mask))

    def guarded(self, mask: Mask, line: str) -> str:
        return f"if ({self.mask(mask)}) {line}" if mask else line

    def or_zero(self, target: Expr, value: str, mask: Mask) -> str:
        value = f"{self.mask(mask)} ? {value} : {target.dtype.cuda}{{}}" if mask else value
        return f"{self.target(target)} = {value};"

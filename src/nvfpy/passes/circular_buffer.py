"""Fill a shared tile several iterations ahead, by asynchronous copies into a ring of `stages` slots.

    for i in serial(n):                             async tile[0, t] = in[0, t] if 0 < n; async commit
        x = load in[i, t] prefetch=(i, 3)           async tile[1, t] = in[1, t] if 1 < n; async commit
        store tile[t] = x                     ->    for i in serial(n):
        y = load tile[s]                                async wait pending=1
                                                        async tile[(i + 2) % 3, t] = in[i + 2, t] if i + 2 < n
                                                        async commit
                                                        y = load tile[i % 3, s]

Groups past the end are empty but still committed, so one wait serves every iteration. `raw_sync` puts a barrier after
it, which also frees the slot that the next copy fills. A tile that cannot be cut into aligned pieces of 4 bytes or
more, each wholly in or out of bounds, keeps its mark, and `loop_rotation` runs it ahead through registers.
"""

from collections.abc import Iterator

from attrs import evolve

from nvfpy.gpu import VECTOR_BYTES
from nvfpy.ir import algebra
from nvfpy.ir.collectives import constant, repeat
from nvfpy.ir.dependence import own_effects
from nvfpy.ir.expr import ZERO, Expr, Ref, as_expr, counter, substitute, substitution
from nvfpy.ir.kernel import AsyncCommit, AsyncCopy, AsyncWait, For, KernelIR, Load, Statement, Store
from nvfpy.ir.prefetch import Nest, marked_loads, replaced
from nvfpy.ir.rings import in_slot, ring_of
from nvfpy.ir.traverse import map_all_expressions, map_expressions, rewrite, walk

_MIN_BYTES = 4


def circular_buffer(kernel: KernelIR) -> KernelIR:
    if "circular_buffer" not in kernel.requests or kernel.gpu.capability < 80:
        return kernel
    return rewrite(kernel, _pipeline)


def _pipeline(loop: Statement) -> list[Statement] | None:
    if not isinstance(loop, For) or loop.kind != "serial":
        return None
    nests: list[Nest] = []
    gone: dict[Statement, list[Statement]] = {}
    stages = 1
    for loops, load in marked_loads(loop):
        store = _store_to_tile(loop, load) if load.prefetch and load.prefetch.stages > 1 else None
        if store and load.prefetch and (nest := next(_copies(loops, load, store), None)):
            nests.append(nest)
            gone[load] = gone[store] = []
            stages = max(stages, load.prefetch.stages)
    if not nests:
        return None
    tiles = [store.target.buffer for store in gone if isinstance(store, Store)]
    rings = {tile: ring_of(tile, stages) for tile in tiles}

    def fill(iteration: Expr) -> tuple[Statement, ...]:
        copies = tuple(nest.at(loop, iteration) for nest in nests)
        return (*map_all_expressions(copies, in_slot(rings, iteration)), AsyncCommit())

    work = map_all_expressions(replaced(loop.body, gone), in_slot(rings, loop.index))
    body = (AsyncWait(stages - 2), *fill(loop.index + (stages - 1)), *work)
    return [*repeat("stage", stages - 1, fill), evolve(loop, body=body)]


def _store_to_tile(loop: For, load: Load) -> Store | None:
    """The store to shared memory that is the load's only user, and its buffer's only writer."""
    held = load.target.buffer if isinstance(load.target, Ref) else load.target
    effects = {statement: own_effects(statement) for statement in walk(loop)}
    match [statement for statement, (reads, _) in effects.items() if held in reads]:
        case [Store(target, value, mask, rank=None) as store] if value is load.target and {*mask} <= {*load.mask}:
            writers = sum(target.buffer in writes for _, writes in effects.values())
            return store if target.buffer.space == "shared" and writers == 1 else None
    return None


def _copies(loops: tuple[For, ...], load: Load, store: Store) -> Iterator[Nest]:
    """The ways to do a load and its store as one asynchronous copy, widest first."""
    present, itemsize = tuple(guard for guard in load.mask if guard not in store.mask), load.source.dtype.itemsize
    copy = AsyncCopy(store.target, load.source, store.mask, present=present, origin=load.origin)
    if loops and loops[-1].kind == "vector":
        *outer, vector = loops
        extent = constant(vector.extent)
        for width in (size // itemsize for size in (VECTOR_BYTES, 8, _MIN_BYTES) if size > itemsize):
            if extent % width:
                continue
            chunk, lane = counter("chunk", extent // width), counter("lane", width)
            start = chunk * width if extent > width else ZERO
            lanes = substitution({vector.index: start + lane})
            aligned = all(
                algebra.slope(offset, lane) == 1 and algebra.multiple_of(substitute(offset, {lane: ZERO})) % width == 0
                for offset in (lanes(copy.source.offset), lanes(copy.target.offset))
            )
            if aligned and all(algebra.is_uniform(lanes(guard), lane) for guard in load.mask):
                wide = map_expressions(evolve(copy, width=width), substitution({vector.index: start}))
                chunks = [For(chunk, as_expr(extent // width), (), "unroll")] * (extent > width)
                yield Nest((*outer, *chunks), wide)  # type: ignore[arg-type]
    if itemsize >= _MIN_BYTES:
        yield Nest(tuple(evolve(inner, kind="unroll") for inner in loops), copy)

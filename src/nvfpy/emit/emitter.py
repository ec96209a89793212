"""Turns a recipe into the first kernel IR, by placing each of the stage's values in the loops whose axes it uses.

A thread works on a *tile*: all steps of its unrolled and vector axes at once. Each row is walked in *sweeps*. A
reduction ends a sweep, and the next one recomputes what it needs, from loads that were kept or by loading again.
"""

from __future__ import annotations

from collections.abc import Sequence

from attrs import evolve

from nvfpy.emit import accesses, concats, folds, matmuls, sorts
from nvfpy.emit.nests import Nest, emit_nest
from nvfpy.emit.placement import Held, Placement
from nvfpy.emit.recipe import TILE, EpilogueLayout, Leaf, Recipe, Split
from nvfpy.emit.space import Space
from nvfpy.gpu import LINE_BYTES
from nvfpy.ir.kernel import Assign, Check, HorizontalFusion, KernelIR, Load
from nvfpy.ir.placed import LOADS
from nvfpy.ir.tiles import Bind, Epilogue, Tile
from nvfpy.scalar import algebra
from nvfpy.scalar.expr import ZERO, Call, Expr, Param, Var, call, constant, counter
from nvfpy.segment import stage as s

_FEW_ELEMENTS = 32


def emit_launch(runs: Sequence[tuple[Recipe, int]], name: str) -> KernelIR:
    """The first kernel IR for `count` stages of each recipe."""
    if isinstance(runs[0][0], Nest):
        return emit_nest(runs[0][0], name, emit)
    first = emit(runs[0][0], name)
    if len(runs) == 1 and runs[0][1] == 1:
        return first
    kernels = [first, *(emit(recipe, name, first.thread) for recipe, _ in runs[1:])]
    body = tuple(
        HorizontalFusion(count, kernel.block, kernel.blocks, kernel.body) for kernel, (_, count) in zip(kernels, runs)
    )
    return evolve(first, body=body, block=Var("block", low=0), blocks=ZERO)


def emit(recipe: Recipe, name: str, thread: Var | None = None) -> KernelIR:
    p = Placement(recipe)
    threads, blocks, cluster = constant(p.extent("thread")), p.extent("block", "cluster"), constant(p.extent("cluster"))
    thread, block = thread or counter("tid", threads), Var("bid", low=0)
    bound = {thread: p.steps(p.leaves("thread")), block: p.steps(p.leaves("block") + p.leaves("cluster"))}
    _walk_rows(p)
    binds = [Bind.of(number, steps) for number, steps in bound.items() if steps]
    body = (*binds, *p.space.definitions(()), *p.root.statements)
    launch = recipe.gpu, cluster, recipe.index_bits, recipe.resident_blocks
    return KernelIR(name, body, thread, block, threads, blocks, *launch, requests=recipe.requests)


def _walk_rows(p: Placement) -> None:
    values, along, inner = p.values, p.structure.along, p.structure.inner
    sweep_of, after_rows = _earliest_sweeps(p.structure)
    live = p.structure.needs([at for at, value in enumerate(values) if isinstance(value, s.Write)])
    reductions = {at: fold for at in live if isinstance(fold := values[at], s.Fold) and not fold.running}
    reductions = {at: fold for at, fold in reductions.items() if fold.over != inner}
    writes = {at: write for at in live if isinstance(write := values[at], s.Write) and at not in after_rows}
    has_rows = any(isinstance(values[at], s.Fold) for at in live)
    per_element = [at for at, write in writes.items() if write.axes & along or not has_rows]
    per_row = [at for at in writes if at not in per_element]
    last = max([sweep_of[at] for at in (*reductions, *per_element)], default=0)
    read = {value.tensor for value in values if isinstance(value, s.Read)}
    for at in per_element:
        if writes[at].tensor in read:  # An earlier sweep would overwrite what a later one loads.
            sweep_of[at] = last

    row_loads = [at for at in live if has_rows and isinstance(values[at], s.Read) and not values[at].axes & along]
    if inner:  # The nested result fills the registers, so what the rows need only after the sweeps is loaded then.
        swept = p.structure.needs(list(reductions))
        row_loads = [at for at in row_loads if at in swept and not values[at].axes & inner]
    p.open(over=~(along | inner))
    if p.recipe.assembled is not None:
        concats.assemble(p, p.recipe.assembled, _compute)
    if p.is_matmul:  # Its results fill the registers, so only TMA can fetch what the epilogue needs early.
        for at in row_loads:
            if at in p.tiles and p.tiles[at].dimensions:
                accesses.filled_tile(p, at, p.outermost_for(values[at].axes), 0)
        row_loads = []
    late = after_rows | {at for at in p.replaced if p.blocks_in_any_order(values[at].axes)}
    for sweep in range(last + 1):
        # The loads that a row needs only once go out with its first ones, and do not hold up the block at its end.
        kept = [at for at in (*p.recipe.kept, *row_loads) if sweep_of[at] == sweep and at in live]
        _compute(p, [at for at in kept if at not in late])
        # A row's own results leave as soon as they can, and free their registers for the sweep that follows.
        if early := [at for at in per_row if 0 < sweep_of[at] == sweep and writes[at].tensor not in read]:
            _compute(p, early)
            p.start_afresh()
            per_row = [at for at in per_row if at not in early]
        depth, goals = p.open(over=along), [at for at in (*reductions, *per_element) if sweep_of[at] == sweep]
        running = [at for at in goals if at in p.structure.running_maxima.values()]
        _sweep(p, goals, running)
        p.close(depth)
        folds.exchange(
            p, [at for at in goals if at in reductions and reductions[at].over == along and at not in running]
        )
        p.held = {
            at: held
            for at, held in p.held.items()
            if _stays(p, at) or held.region.depth < depth or not values[at].axes & along
        }
    if p.recipe.epilogue:
        _start_epilogue(p, p.recipe.epilogue)
    _compute(p, per_row)
    p.close(0)
    folds.exchange(p, [at for at, fold in reductions.items() if fold.over != along])
    _compute(p, [at for at in live if isinstance(values[at], s.Write) and at in after_rows])


def _sweep(p: Placement, goals: list[int], running: list[int]) -> None:
    """Place one step along the rows: nested matmuls, running maxima, other work, and last the matmuls that it feeds."""
    needed = p.structure.needs(goals, p.held.keys() | p.states.keys())
    on_tensor_cores = [matrix for matrix in p.recipe.matmuls if matrix.fold in needed]
    nested = [matrix for matrix in on_tensor_cores if p.structure.fold(matrix.fold).over == p.structure.inner]
    last = [matrix for matrix in on_tensor_cores if matrix not in nested]
    for matrix in nested:
        matmuls.multiply(p, matrix)
    for position in running:
        rates = [p.values[at].operands[2] for at, top in p.structure.running_maxima.items() if top == position]
        _compute(p, [*p.values[position].operands, *rates])
        folds.running_maximum(p, position)
    operands = [matrix.left for matrix in last if matrix.operand]
    _compute(p, [at for at in goals if all(at != matrix.fold for matrix in last)] + operands)
    for matrix in last:
        if matrix is not last[0]:  # Each matmul's instructions share a loop, which another's must not divide.
            p.start_afresh()
        matmuls.multiply(p, matrix)
    for matrix in nested:
        del p.states[matrix.fold]
    p.neutral.clear()
    p.decays.clear()


def _earliest_sweeps(structure: s.Structure) -> tuple[list[int], set[int]]:
    """The first sweep that can have each value, and the values that wait for a reduction across all rows."""
    sweeps: list[int] = []
    after_rows: set[int] = set()
    for position, value in enumerate(structure.values):
        fold = structure.values[value.operands[0]] if isinstance(value, s.Part) else None
        is_reduction = isinstance(fold, s.Fold) and not fold.running and fold.over != structure.inner
        reduced = fold.over if isinstance(fold, s.Fold) and is_reduction else None
        # An exponent takes its maximum as that runs.
        operands = [structure.running_maxima[position]] if position in structure.running_maxima else value.operands
        sweeps.append(max([sweeps[operand] for operand in operands], default=0) + is_reduction)
        if reduced not in (None, structure.along) or after_rows.intersection(value.operands):
            after_rows.add(position)
    return sweeps, after_rows


def _stays(p: Placement, position: int) -> bool:
    """Whether a value serves later sweeps too. A thread's few elements of a shared tile or a costly op do, unasked."""
    value = p.values[position]
    is_costly = isinstance(value, s.Compute) and value.op.cost >= p.recipe.gpu.tuning.costs.kept
    if is_costly or (position in p.tiles and all(each.value != position for each in p.recipe.ahead)):
        return constant(p.extent(*TILE)) <= _FEW_ELEMENTS
    return position in p.recipe.kept


def _compute(p: Placement, goals: list[int]) -> None:
    """Place the goals, and all that they need and is not held."""
    needed = p.structure.needs(goals, p.held.keys() | p.states.keys())
    for position in sorted(needed, key=lambda at: bool(p.values[at].operands)):
        _place(p, position, p.values[position])


def _place(p: Placement, position: int, value: s.Value) -> None:
    operands = [p.held[operand] for operand in value.operands if operand in p.held]
    level = max([held.level for held in operands], default=0)
    region = p.outermost_for(value.axes, max([held.region.depth for held in operands], default=0))
    exprs = tuple(held.expr for held in operands)
    match value:
        case s.Fixed():
            p.held[position] = Held(value.constant, p.root)
        case s.Argument():
            p.held[position] = Held(Param(value.origin.name or "c", value.dtype, source=value.slot), p.root)
        case s.Read():
            accesses.read(p, position, value, region, level + bool(operands))
        case s.Write():
            accesses.write(p, position, value, exprs, level)
        case s.Fold(running=True):
            folds.scan(p, position, value, exprs)
        case s.Fold():
            folds.reduce(p, position, value, exprs, level)
        case s.Sorted():
            sorts.sort(p, position, value, exprs, level)
        case s.Part():
            p.held[position] = Held(p.states[value.operands[0]][value.part], p.outermost_for(value.axes))
        case s.Checked():
            extent, mask = p.space.size(value.extent, "extent", low=1), p.mask(value.axes, value.at)
            region.add(Check(exprs[1], extent, mask, value.origin), p.thread_tile(value.axes), level)
            p.held[position] = Held(exprs[0], region, level)
        case _:
            if any(map(p.space.is_along, p.space.leaves(value.axes, *TILE))):
                region = p.region  # Lifted out of the loop over rows, it would hold a register for each column.
            var = Var(value.origin.name or "t", value.dtype)
            region.add(Assign(var, _formula(p, value, exprs), origin=value.origin), p.thread_tile(value.axes), level)
            p.held[position] = Held(var, region, level)


def _formula(p: Placement, value: s.Value, operands: tuple[Expr, ...]) -> Expr:
    match value:
        case s.Compute():
            return Call(value.op, operands, value.dtype)
        case s.Index():
            return p.at.index(value.at)
        case s.Draw():
            index = p.at.index(value.at)
            return call("philox", *operands[:2], index // 4, index % 4)
    assert isinstance(value, s.Inside)
    return algebra.all_of(condition for window in value.windows for condition in p.at.inside(window))


def _start_epilogue(p: Placement, plan: EpilogueLayout) -> None:
    """Store a matmul's results in a shared tile, and place what follows over that tile's rows and columns."""
    _compute(p, [plan.value])
    value, held, axes = p.values[plan.value], p.held[plan.value], (plan.rows, plan.columns)
    height, length = (constant(p.space.extents[axis]) for axis in axes)
    if plan.padding:
        tile = Tile.of("result", value.dtype, (height, length + plan.padding))
    else:
        tile = Tile.of("result", value.dtype, (height, length), panel=min(length, LINE_BYTES // value.dtype.itemsize))
    accesses.store(p, tile.at(p.at.in_tile(axes)), held.expr, value, held.level)

    p.use(Space(_without_loops_below(p.recipe, *axes), like=p.space, renewed=axes))
    p.epilogue_rows = p.space.roots[plan.rows]
    rows, columns = p.steps(p.recipe.leaves[-2:])
    p.region.statements.append(Epilogue(rows, columns, plan.width, plan.at_once, plan.alignment))
    source, result = tile.at([rows.var, columns.var]), Var(value.origin.name or "result", value.dtype)
    p.region.add(Load(result, source, origin=value.origin), accesses.loops_for(p, value.axes, source), 0, LOADS)
    p.held = {plan.value: Held(result, p.region)}


def _without_loops_below(recipe: Recipe, rows: int, columns: int) -> Recipe:
    """The recipe in which these two axes are not split, and are its last two loops."""
    below, transforms = {rows, columns}, []
    for transform in recipe.transforms:
        if isinstance(transform, Split) and transform.axis in below:
            below |= {transform.outer, transform.inner}
        else:
            transforms.append(transform)
    leaves = [leaf for leaf in recipe.leaves if leaf.axis not in below]
    return evolve(recipe, transforms=tuple(transforms), leaves=(*leaves, Leaf(rows, "unroll"), Leaf(columns, "vector")))

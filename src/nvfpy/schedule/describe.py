"""Describes a stage to its schedule: the accesses with their strides for this call's sizes, and the reductions."""

from __future__ import annotations

from math import gcd, prod
from typing import NamedTuple

from nvfpy.gpu import Gpu
from nvfpy.scalar.matrix_formats import format_of
from nvfpy.schedule.handles import Access, Axis, Reduction, Strides
from nvfpy.segment import stage as s


class Site(NamedTuple):
    """Where an access is in the stage, and what it addresses."""

    position: int  # Among the stage's values.
    tensor: int
    at: s.Affine
    roots: int  # A bit for each of the stage's axes along which it varies.
    offset: int  # As `strides_of` gives it.


def indices_of(structure: s.Structure) -> list[s.Affine]:
    return [at for value in structure.values if type(value) is not s.Compute for at in s.affines_of(value)]


def describe_accesses(stage: s.Stage, axes: list[Axis], strides: dict[tuple, Strides]) -> dict[Access, Site]:
    """Each access gets the entry of `strides` for its index's terms."""
    sites, extents = {}, [stage.concrete(size) for size in stage.structure.extents]
    for position, value in enumerate(stage.structure.values):
        if isinstance(value, s.Read | s.Write):
            tensor, at, offset = stage.tensors[value.tensor], value.at, strides_of(stage, value.at)[1]
            count = prod([extent for axis, extent in enumerate(extents) if value.axes >> axis & 1])
            size = min(count, prod(tensor.shape)) * value.dtype.itemsize
            is_store, is_plain = isinstance(value, s.Write), all(isinstance(atom, int) for atom, _ in at.terms)
            spacings = {} if is_plain else {axis: _spacing(stage, at, number) for number, axis in enumerate(axes)}
            start, own = (value.tensor, offset), strides[at.terms]
            is_gathered = any(isinstance(atom, s.Lookup) for each in s.nested_affines(at) for atom, _ in each.terms)
            access = Access(
                tensor.name, start, value.dtype, is_store, size, is_plain, is_gathered, offset, own, spacings
            )
            sites[access] = Site(position, value.tensor, at, value.axes, offset)
    return sites


def strides_of(stage: s.Stage, at: s.Affine) -> tuple[dict[int, int | None], int]:
    """An index's stride along each axis, and a number that is as well aligned as the rest of the index."""
    strides: dict[int, int | None] = {}
    offset = stage.concrete(at.offset)
    for atom, size in at.terms:
        stride = stage.concrete(size)
        if isinstance(atom, int | s.Window):
            inner, shift = ({atom: 1}, 0) if isinstance(atom, int) else strides_of(stage, atom.of)
            offset += shift * stride
            for axis, step in inner.items():
                before = strides.get(axis, 0)
                strides[axis] = None if step is None or before is None else before + step * stride
        else:
            offset = gcd(offset, stride)
            strides.update(dict.fromkeys(_axes_in(stage, atom)))
    return strides, offset


def _spacing(stage: s.Stage, at: s.Affine, axis: int) -> int:
    """The most that any term of an index moves in a usual step of the axis. A gather's index is taken to move by 1."""

    def steps(atom: s.Atom) -> int:
        if isinstance(atom, s.Quotient):
            quotient = _spacing(stage, atom.of, axis) // stage.concrete(atom.div)
            return quotient % stage.concrete(atom.mod) if atom.mod else quotient
        if isinstance(atom, s.Window):
            return _spacing(stage, atom.of, axis)
        return int(atom == axis if isinstance(atom, int) else axis in _axes_in(stage, atom))

    return max((steps(atom) * abs(stage.concrete(size)) for atom, size in at.terms), default=0)


def _axes_in(stage: s.Stage, atom: s.Atom) -> list[int]:
    if isinstance(atom, s.Quotient):
        return list(strides_of(stage, atom.of)[0])
    axes = stage.structure.values[stage.structure.lookups[atom.slot]].axes if isinstance(atom, s.Lookup) else 0
    return [number for number in range(axes.bit_length()) if axes >> number & 1]


def cost_over(structure: s.Structure, axes: int) -> int:
    """Roughly the instructions that one element takes, in the values that vary along exactly these axes."""
    return sum([value.op.cost for value in structure.values if type(value) is s.Compute and value.axes == axes])


def _is_awaited(structure: s.Structure, fold: int, over: int) -> bool:
    """Whether any work along the reduced axes depends on a reduction's result."""
    users = {fold}
    for position, value in enumerate(structure.values[fold:], fold):
        if not users.isdisjoint(value.operands) and structure.running_maxima.get(position) != fold:
            if (value.axes | (value.over if type(value) is s.Fold else 0)) & over:
                return True
            users.add(position)
    return False


def _suits_tensor_cores(structure: s.Structure, matmul: s.Matmul) -> bool:
    """Whether an instruction takes the operands, nothing but widens them, and sums as finely as the program needs."""
    values, fold = structure.values, structure.fold(matmul.fold)
    kind = format_of(*(values[operand].dtype for operand in matmul.operands))
    if not kind or fold.dtype is not kind.accumulator or (kind.is_rough and not fold.combiner.may_be_rough):
        return False
    widened = {(at,) if at in matmul.operands else values[at].operands for at in fold.operands}
    return widened == {(load,) for load in matmul.operands}


def describe_reductions(structure: s.Structure, sites: dict[Access, Site], gpu: Gpu) -> tuple[Reduction, ...]:
    reductions = []
    for position, fold in enumerate(structure.values):
        if type(fold) is s.Sorted:
            size = sum(dtype.itemsize for dtype in fold.dtypes[:-1])
            sort = Reduction(
                "sort", is_scan=False, along=True, commutative=True, state_bytes=size, broadcast_back=False
            )
            sort.is_sort, sort.key_bytes, sort.kept = True, fold.dtype.itemsize, fold.kept or 0
            reductions.append(sort)
        if type(fold) is not s.Fold:
            continue
        combiner, along = fold.combiner, fold.over in (structure.along, structure.inner)
        is_awaited = not fold.running and _is_awaited(structure, position, fold.over)
        size = sum(dtype.itemsize for dtype in combiner.dtypes)
        reduction = Reduction(combiner.family, fold.running, along, combiner.commutative, size, is_awaited)
        reduction.is_nested = fold.over == structure.inner
        reduction.is_rescaled = structure.running_exponent(position) is not None
        if reduction.is_nested or fold.axes & structure.columns:
            # Only a second matmul's left operand is computed. The rewrite that nests matmuls chose their dtypes.
            loads = [structure.values[operand].operands[0] for operand in fold.operands[not reduction.is_nested :]]
            reduction.factors = tuple(
                access for load in loads for access, site in sites.items() if site.position == load
            )
            reduction.suits_tensor_cores = len(reduction.factors) == len(loads)
        elif structure.computed_operand:
            load = structure.computed_operand[1]
            reduction.factors = tuple(access for access, site in sites.items() if site.position == load)
            reduction.suits_tensor_cores = True
        elif (matmul := structure.sole_matmuls.get(position)) and structure.multiplies_loads(matmul):
            reduction.factors = tuple(access for access, site in sites.items() if site.position in matmul.operands)
            reduction.suits_tensor_cores = _suits_tensor_cores(structure, matmul)
            reduction.result_bytes = structure.values[matmul.result].dtype.itemsize
            draws = sum(isinstance(value, s.Draw) and value.axes == fold.axes for value in structure.values)
            reduction.cost_after = cost_over(structure, fold.axes) + draws * gpu.tuning.costs.draw
        reductions.append(reduction)
    return tuple(reductions)

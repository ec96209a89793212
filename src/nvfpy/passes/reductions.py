"""Turn each exchange between threads into shuffles, shared-memory accesses and atomics.

    exchange sum(total) over lane:thread    ->    other = shuffle total xor 1; total = total + other; ... xor 16
                                                  store parts[lane // 32] = total if lane % 32 == 0
                                                  total = parts[0] + parts[1] + ...

Across blocks, a reduction goes through a work buffer and the last block finishes it; a scan looks back at the blocks
before it. Barriers for shared memory are left to the sync passes.
"""

from attrs import evolve

from nvfpy.ir.collectives import Team, all_reduce, all_scan
from nvfpy.ir.expr import substitution
from nvfpy.ir.grid_collectives import finish_in_last_block, look_back, number_blocks_by_ticket
from nvfpy.ir.kernel import Barrier, Body, Exchange, KernelIR, Statement, Store, Wait
from nvfpy.ir.traverse import map_all_expressions, map_bodies, walk


def reductions(kernel: KernelIR) -> KernelIR:
    if not any(isinstance(statement, Exchange) for statement in walk(kernel)):
        return kernel
    body = _lower(kernel, kernel.body)
    if any(isinstance(statement, Wait) for statement in walk(body)):
        ticket, drawing = number_blocks_by_ticket(kernel)
        body = drawing + map_all_expressions(body, substitution({kernel.block: ticket}))
    return evolve(kernel, body=_await_cluster_start(body))


def _lower(kernel: KernelIR, body: Body) -> Body:
    result: list[Statement] = []
    at_end: list[Statement] = []
    for position, statement in enumerate(body):
        if not isinstance(statement, Exchange):
            result.append(map_bodies(statement, lambda inner: _lower(kernel, inner)))
            continue
        partials, bindings = statement.partials, statement.bindings
        across_blocks = any(binding.combined and binding.level == "block" for binding in bindings)
        if partials[0].before and across_blocks:
            looking, clearing = look_back(kernel, bindings, partials[0])
            result += looking
            at_end += clearing
        elif partials[0].before:
            result += all_scan(Team(kernel, bindings, one_lane_axis=True), partials[0])
        else:
            result += all_reduce(Team(kernel, bindings), partials)
            if across_blocks and statement.method == "last_block":
                return (
                    *result,
                    *finish_in_last_block(kernel, bindings, partials, _lower(kernel, body[position + 1 :])),
                )
    return (*result, *at_end)


def _await_cluster_start(body: Body) -> Body:
    """A block's shared memory exists only once the block has started. The wait hides behind the first loads."""
    for position, statement in enumerate(body):
        if any(isinstance(inner, Store) and inner.rank is not None for inner in walk(statement)):
            return (Barrier("cluster", "arrive"), *body[:position], Barrier("cluster", "wait"), *body[position:])
    return body

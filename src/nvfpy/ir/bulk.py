"""The statements for TMA copies, the mbarriers that track them, and specialised warps."""

from __future__ import annotations

from typing import Literal

from attrs import frozen

from nvfpy.ir.kernel import Body, If, Mask, Prefetch, Statement
from nvfpy.ir.roles import roles
from nvfpy.ir.tensor_map import TensorMap
from nvfpy.ir.traverse import walk
from nvfpy.scalar.expr import Buffer, Expr, Ref
from nvfpy.scalar.origin import NOWHERE, Origin

MAX_BOX = 256  # Elements along one dimension.
MAX_DIMENSIONS = 5


@roles(map="mentioned", barrier="address", prefetch="mentioned")
@frozen(eq=False, repr=False)
class BulkCopy(Statement):
    """One thread starts to copy the box that begins `at`, between global and shared memory, in either direction.

    The global side only names the array. Past its edges, zeros are read and nothing is written. A load counts its bytes
    on `barrier`, and its target is undefined until that has been waited for; with `multicast`, it does both in every
    block of the cluster. A store joins the thread's next "bulk" commit group.
    """

    target: Ref
    source: Ref
    map: TensorMap
    at: tuple[Expr, ...]
    mask: Mask = ()
    barrier: Ref | None = None
    multicast: bool = False
    origin: Origin = NOWHERE
    prefetch: Prefetch | None = None

    @property
    def is_load(self) -> bool:
        return self.target.buffer.space == "shared"


@roles(barrier="address")
@frozen(eq=False, repr=False)
class MbarrierInit(Statement):
    """Set up an mbarrier. Each of its phases ends once `count` threads have arrived and all expected bytes have."""

    barrier: Ref
    count: int
    mask: Mask = ()


@roles(barrier="address")
@frozen(eq=False, repr=False)
class MbarrierInvalidate(Statement):
    barrier: Ref
    mask: Mask = ()


@roles(barrier="address", frees="mentioned")
@frozen(eq=False, repr=False)
class MbarrierArrive(Statement):
    """Arrive, and make the phase wait for `expected` more bytes. `rank` names a block of the cluster.

    `frees` are circular buffers: by arriving, the warp releases the slot of each that it has been reading.
    """

    barrier: Ref
    mask: Mask = ()
    expected: int = 0
    rank: Expr | None = None
    frees: tuple[Buffer, ...] = ()
    releases: bool = True  # False if only `wgmma`s read the slot: they have completed, so no fence is needed.


@roles(barrier="address")
@frozen(eq=False, repr=False)
class MbarrierWait(Statement):
    """Wait until the latest phase that has ended has this parity. The first is 0; a new mbarrier passes for 1."""

    barrier: Ref
    parity: Expr


@frozen(eq=False, repr=False)
class ProxyFence(Statement):
    """Order this thread's accesses to shared memory before TMA's and `wgmma`'s, or its new mbarriers before all.

    Reads need it too: an mbarrier's arrival does not wait for them, so TMA could overwrite what they have yet to fetch.
    """

    of: Literal["accesses", "mbarriers"] = "accesses"


@frozen(eq=False, repr=False)
class SetRegisters(Statement):
    """Each thread of a warp group gives up registers, or waits until it `gains` some, so that it has `count`."""

    count: int
    gains: bool


@frozen(eq=False, repr=False)
class Return(Statement):
    """Ends a branch whose warps work beside the others, and then leave. Later barriers are among those others."""


def tensor_maps(body: Body) -> list[TensorMap]:
    return list(dict.fromkeys(each for statement in walk(body) if (each := getattr(statement, "map", None))))


def role_of(statement: Statement) -> Body:
    """The body of a branch that ends in `Return`. For any other statement, nothing."""
    match statement:
        case If(body=(*_, Return())):
            return statement.body
    return ()

"""One trace of a function, compiled: it checks that the trace holds for a call, and runs it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from nvfpy.calling.autograd.torch_function import Jit, Recorder
from nvfpy.calling.following.reads import MISS
from nvfpy.calling.overlap import identities
from nvfpy.calling.tracing import Traced
from nvfpy.calling.trimming import refusing_capture
from nvfpy.compiler.plan import Plan
from nvfpy.errors import DeviceError, Error
from nvfpy.runtime.device import device_at
from nvfpy.runtime.layout import HOST, address_of
from nvfpy.runtime.libraries import NUMPY, Argument, Library, library_of
from nvfpy.runtime.placement import Placement
from nvfpy.runtime.runners import resident_copy, runner_for


class Variant:
    def __init__(self, traced: Traced, plan: Plan, placement: Placement, jit: Jit) -> None:
        """`jit` compiles the backward, if there is one."""
        self.look_ups = 0  # The calls that it served without its shortcut.
        self.shortcut: Any = None
        self.reads = traced.reads
        self._traced, self._scalars, self._make_result = traced, traced.scalars, traced.make_result
        self._has_scalars = bool(traced.scalars.nodes)
        self._replay = traced.ledger.replay if traced.ledger.has_work else None
        self._has_more_conditions = bool(traced.found or traced.identities or traced.overlaps)
        self._record = None
        if derivative := traced.derivative:
            self._record = Recorder(derivative, traced.arguments, traced.sources, jit)
        self._written: dict[Library, list[int]] = {}
        for index in traced.written:
            if not (derivative and index in derivative.updated):
                self._written.setdefault(traced.arguments[index].library, []).append(index)
        self._reserve_draws = draw_reserver(traced.arguments, placement) if traced.scalars.has_draws else None
        sources = list(traced.sources)
        self._constants = {
            index: (found.array, address_of(found.array)) for index, found in traced.found.items() if found.is_constant
        }
        if placement.device is not None and placement.home != HOST:
            for position, source in enumerate(sources):
                if source.index in self._constants:
                    memory, address, sources[position] = resident_copy(
                        source, self._constants[source.index][1], placement
                    )
                    self._constants[source.index] = memory, address
        self._run = runner_for(plan, sources, traced.arguments, placement)
        if traced.waits:
            self._run = refusing_capture(self._run, traced.waits[0], placement)

    def reach(self, args: tuple[Any, ...], kwargs: dict[str, Any], keep: list[object]) -> Any:
        """The arrays, addresses, numbers and objects that the function reaches in this call, or MISS."""
        if (reached := self.reads.read(args, kwargs)) is MISS:
            return MISS
        arrays, numbers, objects = reached
        addresses = []
        for array, expected in zip(arrays, self._traced.facts):
            try:
                address, facts = library.read(array, keep) if (library := library_of(array)) else (0, None)
            except Exception:
                return MISS  # A new trace names the array.
            if facts != expected:
                return MISS
            addresses.append(address)
        return arrays, addresses, numbers, objects

    def run(self, arrays: list[Any], addresses: list[int], slots: Any, objects: list[Any], keep: list[object]) -> Any:
        """The call's result, or MISS if this trace does not hold for it. `slots` starts as the call's numbers."""
        if self._replay is not None and (slots := self._replay(slots)) is None:
            return MISS
        if self._has_more_conditions:
            completed = complete(self._traced, arrays, addresses, keep, self._constants)
            if completed is None:
                return MISS
            arrays, addresses = completed
        scalars = self._scalars.values(slots, addresses) if self._has_scalars else []
        if self._reserve_draws is not None:
            self._scalars.set_random_state(scalars, self._reserve_draws(self._scalars.draws(slots)))
        if self._record is None:
            outputs = self._run(addresses, scalars, keep)
        else:
            outputs = self._record(self._run, arrays, addresses, scalars, keep)
        if self._written:
            for library, indices in self._written.items():
                library.mark_written([arrays[index] for index in indices])
        return self._make_result(outputs, arrays, addresses, slots, objects)


def complete(
    traced: Traced,
    arrays: list[Any],
    addresses: list[int],
    keep: list[object],
    constants: dict[int, tuple[Any, int]] | None = None,
) -> tuple[list[Any], list[int]] | None:
    """A call's arrays and addresses with the found ones added, or None if the trace does not hold for them."""
    if traced.identities and identities(arrays) != traced.identities:
        return None
    if traced.found:
        arrays, addresses = list(arrays), list(addresses)
        for index, found in traced.found.items():
            if found.is_constant:
                array, address = constants[index] if constants else (found.array, address_of(found.array))
            else:
                try:
                    array, (address, facts) = found.array, traced.arguments[index].library.read(found.array, keep)
                except Error:
                    return None
                if (facts != found.facts and not found.is_numpy_memory) or not found.is_as_read:
                    return None
            arrays.insert(index, array)
            addresses.insert(index, address)
    if overlaps := traced.overlaps:
        if overlaps.converted:
            overlaps.check_converted(arrays, addresses)
        if overlaps.clusters(addresses) != traced.clusters:
            return None
    return arrays, addresses


def draw_reserver(
    arguments: Sequence[Argument], placement: Placement | None = None
) -> Callable[[int], tuple[int, int]]:
    """With a torch argument, torch's generator for its device governs."""
    arguments = sorted(arguments, key=lambda each: each.layout.device == HOST)
    governing = next((each for each in arguments if each.library.has_generator), None)
    library, index = (governing.library, governing.layout.device) if governing else (NUMPY, HOST)
    if placement is None or placement.home == HOST:
        return lambda draws: library.reserve_draws(draws, index)
    device, get_stream = device_at(placement.home), placement.library.stream_getter(placement.home)

    def reserve(draws: int) -> tuple[int, int]:
        if device.is_capturing(get_stream()):
            raise DeviceError(
                "a function that draws random numbers cannot be captured in a CUDA graph, since every replay would "
                "draw the same ones; draw them with the array library and pass them as an argument"
            )
        return library.reserve_draws(draws, index)

    return reserve

"""`jit`: traces a function for the arguments it is called with, keeps the plans, and runs them."""

from __future__ import annotations

import functools
import itertools
import os
import threading
from collections.abc import Callable, Hashable, Iterator
from typing import Any, overload
from weakref import WeakKeyDictionary

import attrs
import numpy as np

from nvfpy.calling.arguments import Call, gather, parameter_names
from nvfpy.calling.attempts import trace
from nvfpy.calling.following.reads import MISS
from nvfpy.calling.frameworks import Framework, Target
from nvfpy.calling.keys import mortals_in
from nvfpy.calling.pickling import Definition, Stubs, is_found_by_name, owner_or_blank
from nvfpy.calling.program import Program
from nvfpy.calling.shortcut import Shortcut, no_shortcut, shortcut_to
from nvfpy.calling.specs import Spec
from nvfpy.calling.tracing import Subject
from nvfpy.calling.variant import Variant
from nvfpy.calling.variant_cache import VariantCache
from nvfpy.compiler.driver import compile_graph
from nvfpy.compiler.options import Options
from nvfpy.compiler.plan import Plan
from nvfpy.errors import ArgumentError, TraceError
from nvfpy.gpu import Gpu, typical_gpu
from nvfpy.graph.nodes import Graph
from nvfpy.inspection.bisection import Bisection, bisect_plan
from nvfpy.inspection.dump import write_dump
from nvfpy.language.context import ACTIVE
from nvfpy.locks import new_lock
from nvfpy.passes import Pipeline, default
from nvfpy.runtime.placement import check_device_name, gpu_present, place, warn

# Warm calls take no lock. Each function has its own for tracing, since it may wait for a thread that calls another.
_tracing: WeakKeyDictionary[Jitted, threading.RLock] = WeakKeyDictionary()
_compiling = new_lock()  # One thread at a time plans and lowers.
_get_active = ACTIVE.get


def outer_trace() -> Any:
    """What takes the call over, if anything does. Dynamo traces another function in place of this one."""
    return _get_active()


@overload
def jit(fn: Callable[..., Any], **options: Any) -> Jitted: ...
@overload
def jit(fn: None = None, **options: Any) -> Callable[[Callable[..., Any]], Jitted]: ...
def jit(  # type: ignore[misc]
    fn: Callable[..., Any] | None = None,
    *,
    device: str | None = None,
    math: Any = "default",
    widen_halves: bool = False,
    static_shapes: bool = False,
    schedule: Callable[[Any], object] | None = None,
    passes: Pipeline | None = None,
    dump: str | os.PathLike[str] | None = None,
) -> Any:
    """Compiles a function of arrays into fused CUDA kernels. Use it as a decorator, with or without options.

    device: "cuda", "cuda:N" or "sim". By default NVFPY_DEVICE, else where the arrays are, else the GPU if any.
    math: "default", "strict" (no FMA, no approximation) or "fast".
    widen_halves: carry 16-bit intermediates in float32, and round only at outputs and explicit casts.
    static_shapes: compile each set of sizes into its own kernels.
    schedule: a function that schedules each stage in place of the heuristics.
    passes: a pipeline to use in place of `passes.default()`.
    dump: a directory that receives each step of the compilation. By default NVFPY_DUMP.
    """
    check_device_name(device)
    options = Options(math, bool(static_shapes), schedule, default() if passes is None else passes, dump)

    def decorate(function: Callable[..., Any]) -> Jitted:
        if not callable(function):
            raise ArgumentError(f"jit takes a function, not {type(function).__name__}; its options are keywords")
        return Jitted(function, options, device, bool(widen_halves))

    return decorate if fn is None else decorate(fn)


class Jitted:
    """A compiled function. It traces once for each kind of arguments that it meets."""

    __name__: str
    __qualname__: str
    __wrapped__: Callable[..., Any]

    def __init__(self, function: Callable[..., Any], options: Options, device: str | None, widen_halves: bool) -> None:
        functools.update_wrapper(self, function, updated=())
        self._name = str(getattr(getattr(function, "func", function), "__name__", type(function).__name__))
        self._options, self._device = options, device
        self._subject = Subject(function, self._name, widen_halves, {}, options.math)
        self._variants = VariantCache(self._drop_shortcut)
        self._shortcut: Shortcut = no_shortcut  # To the variant that ran last.

    def __repr__(self) -> str:
        return f"<jitted function {self._name}>"

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        if instance is None:
            return self
        return _Method(self, instance) if outer_trace() is None else functools.partial(self, instance)  # For Dynamo.

    def __copy__(self, memo: object = None) -> Jitted:
        return self

    __deepcopy__ = __copy__

    def __reduce__(self) -> tuple[Any, ...]:
        if is_found_by_name(self):
            return owner_or_blank, (Jitted, self._stubs.tag), self._stubs.contents
        return owner_or_blank, (Jitted, None), self._definition()

    def __setstate__(self, state: Definition | Callable[[], Definition]) -> None:
        if not vars(self):
            function, options, device, widen_halves = state() if callable(state) else state
            Jitted.__init__(self, function, Options(**options), device, widen_halves)

    def _definition(self) -> Definition:
        options = attrs.asdict(self._options, recurse=False, filter=lambda _, value: value is not default())
        return Definition(self.__wrapped__, options, self._device, self._subject.widen_halves)

    @functools.cached_property
    def _stubs(self) -> Stubs:
        return Stubs(self.__module__, f"{self.__qualname__}._stubs", self._definition())

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        outer = outer_trace()
        if outer is not None:
            return outer.call_jitted(self, args, kwargs)
        result = self._shortcut(args, kwargs)
        return self._look_up(args, kwargs) if result is MISS else result

    def _look_up(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        parts: list[Any] = []
        arrays: list[Any] = []
        addresses: list[int] = []
        numbers: list[Any] = []
        keep: list[Any] = []
        try:
            gather(args, parts, arrays, addresses, numbers, keep)
            if kwargs:
                parts.append(tuple(kwargs))
                gather(kwargs.values(), parts, arrays, addresses, numbers, keep)
        except Exception:
            self._take_apart(args, kwargs)  # Raises an error that names the argument.
            raise
        key = tuple(parts)
        tried = self._variants.get(key)
        for variant in itertools.chain(tried, self._compile(key, tried, args, kwargs)):
            if (reached := variant.reach(args, kwargs, keep)) is MISS:
                continue
            more_arrays, more_addresses, more_numbers, objects = reached
            shortcut = variant.shortcut
            # Written in the first call, which is slow anyway, and before it changes its objects. Written anew now
            # and then, for what a shortcut checks beyond the key, such as torch's modes.
            if (variant.look_ups + 1).bit_count() == 1:
                shortcut = shortcut_to(variant, args, kwargs, more_arrays)
            result = variant.run(
                arrays + more_arrays, addresses + more_addresses, numbers + more_numbers, objects, keep
            )
            if result is not MISS:
                variant.look_ups += 1
                variant.shortcut, self._shortcut = shortcut, shortcut or no_shortcut
                return result
        raise TraceError(f"something that {self._name} uses changed while it was being traced")

    def lower(self, /, *args: Any, arch: str | None = None, **kwargs: Any) -> Program:
        """Compiles for these arrays or specs without running. `arch` defaults to the GPU present, else "sm_90"."""
        with self._lock():
            return self._lower(self._take_apart(args, kwargs), arch)

    def _lower(self, call: Call, arch: str | None = None) -> Program:
        gpu = None if arch is None else typical_gpu(arch)
        traced = trace(self._subject, call)
        gpu = gpu or gpu_present(traced.arguments, self._chosen_device())
        return Program(self._plan(traced.graph, gpu), traced, call, self._take_apart, self._target().plan_backward)

    def _plan(self, graph: Graph, gpu: Gpu) -> Plan:
        with _compiling:
            plan = compile_graph(graph, gpu, self._options)
            dump = self._options.dump
            if dump is not None or (dump := os.environ.get("NVFPY_DUMP")):
                write_dump(dump, plan)
        return plan

    def _lock(self) -> threading.RLock:
        return _tracing.setdefault(self, new_lock())

    def _prepare(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Plan, list[np.ndarray], list[Any]]:
        """The plan for a call, host copies of its inputs, and its scalars."""
        with self._lock():
            call = self._take_apart(args, kwargs)
            program = self._lower(call)
        return program._plan, *program._prepare(call)

    @functools.cached_property
    def _name_of(self) -> Callable[[int], str]:
        return parameter_names(self.__wrapped__)

    def _take_apart(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
        return Call(args, kwargs, self._name_of)

    def _chosen_device(self) -> str | None:
        if self._device is not None:
            return self._device
        device = os.environ.get("NVFPY_DEVICE") or None
        check_device_name(device, "NVFPY_DEVICE")
        return device

    def _compile(
        self, key: Hashable, tried: tuple[Variant, ...], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Iterator[Variant]:
        """Yields what other threads compiled while this one waited, and then a variant for this very call."""
        while True:
            with self._lock():
                others = [variant for variant in self._variants.get(key) if variant not in tried]
                if not others:
                    own = self._new_variant(self._take_apart(args, kwargs))
                    self._variants.add(key, own, mortals_in(key))
                    break
            yield from others
            tried = (*tried, *others)
        yield own

    def _new_variant(self, call: Call) -> Variant:
        traced = None if any(type(array) is Spec for array in call.arrays) else trace(self._subject, call)
        if traced is None or Spec in traced.facts:
            raise ArgumentError(f"a spec has no data to run on; pass it to {self._name}.lower")
        if isinstance(traced.library, Framework):
            return traced.library.variant(traced, call, self._target())
        placement = place(traced.arguments, self._chosen_device(), traced.library)
        if placement.device is not None:
            _warn_of_missing_passes(self._options.passes)
        return Variant(traced, self._plan(traced.graph, placement.gpu), placement, self._jit_backward)

    def _jit_backward(self, function: Callable[..., Any]) -> Jitted:
        """A schedule by hand is for the forward's stages alone."""
        return Jitted(function, attrs.evolve(self._options, schedule=None), self._device, widen_halves=False)

    def _target(self) -> Target:
        return Target(self._subject, self._chosen_device(), self._plan, self._jit_backward(self.__wrapped__)._plan)

    def _drop_shortcut(self) -> None:
        self._shortcut = no_shortcut


class _Method(functools.partial):
    """A jitted function bound to an instance."""

    def lower(self, /, *args: Any, **kwargs: Any) -> Program:
        return self.func.lower(*self.args, *args, **kwargs)  # type: ignore[attr-defined]

    def _prepare(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return self.func._prepare((*self.args, *args), kwargs)  # type: ignore[attr-defined]


def bisect(f: Any, /, *args: Any, **kwargs: Any) -> Bisection:
    """Name the first pass after which a jitted function's kernels are invalid, or disagree with NumPy.

    The IR after each pass runs on the simulator, on copies of the arguments, so keep those small. Differences that
    another order of rounding explains are not faults.
    """
    if not hasattr(f, "_prepare"):
        raise ArgumentError(f"bisect takes a jitted function, not {f!r}; call it as nv.bisect(nv.jit(fn), *args)")
    return bisect_plan(*f._prepare(args, kwargs))


def _warn_of_missing_passes(pipeline: Pipeline) -> None:
    if pipeline is default():
        return
    missing = [each.name for each in default().passes if not each.optional and pipeline.lacks(each.name)]
    if missing:
        warn(f"the pipeline lacks {', '.join(missing)}, so results on a GPU may be wrong; device='sim' shows the fault")

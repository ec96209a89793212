"""Refuses draws from the host's random generators, which a trace would repeat on every call."""

from __future__ import annotations

import importlib
import os
import pickle
import re
import sys
import threading
from collections.abc import Callable, Iterable
from types import FunctionType, ModuleType
from typing import Any

from nvfpy.errors import TraceError

_DRAWS = re.compile("rand|rvs|sample|normal|uniform|bernoulli|multinomial|poisson|dropout|shuffle|choice|uuid4")
_NEVER_DRAWS = re.compile(r"builtins|math|(nvfpy|numpy)(?!\.random|\.matlib).*")
_SEED_THEMSELVES = ("scipy", "sklearn", "pandas", "networkx", "random", "uuid")


def host_draw(where: str = "") -> TraceError:
    return TraceError(
        f"the function draws from a random generator on the host{where}, so every call would repeat the numbers "
        "drawn while tracing; use nv.random.uniform or nv.random.normal, or draw outside and pass the array in"
    )


def _accessors(value: Any) -> tuple[Callable[[], Any], Callable[[Any], Any]] | None:
    """How to get and set a generator's state. None for any other value."""
    numpy, python, torch = map(sys.modules.get, ("numpy.random", "random", "torch"))
    kind = type(value)
    if numpy and issubclass(kind, numpy.Generator):
        return _accessors(value.bit_generator)
    if numpy and issubclass(kind, numpy.BitGenerator):
        return lambda: value.state, lambda state: setattr(value, "state", state)
    if numpy and kind is numpy.SeedSequence:  # Only `spawn` changes it.
        return lambda: value.state, lambda state: kind.__init__(value, **state)
    if numpy and issubclass(kind, numpy.RandomState):
        return lambda: value.get_state(legacy=False), value.set_state
    if python and issubclass(kind, python.Random) and not issubclass(kind, python.SystemRandom):
        return value.getstate, value.setstate
    if torch and issubclass(kind, torch.Generator):
        return lambda: value.get_state().numpy(), lambda state: value.set_state(torch.from_numpy(state))
    return None


class Generators:
    """Notices draws by the change in a generator's state, which it then undoes."""

    def __init__(self) -> None:
        self._watched: dict[int, tuple[Any, bytes, str]] = {}
        self._process = os.getpid()
        self._names_draw = self._meets_library = self._is_suspect = False

    def watch_within(self, value: Any, where: str) -> None:
        """For a generator, one of its methods, or a library's object that holds one, as SciPy's distributions do."""
        inner = [value, getattr(value, "__self__", None)] if callable(value) else [value]
        for _ in range(2):
            tables = [getattr(each, "__dict__", None) for each in inner if not isinstance(each, ModuleType)]
            inner += [part for table in tables if type(table) is dict for part in table.values()]
        for each in inner:
            self._watch(each, where)
            if type(each).__module__.startswith("numpy.random"):
                self._watch(getattr(getattr(each, "bit_generator", each), "seed_seq", None), where)

    def _watch(self, value: Any, where: str = "") -> None:
        if id(value) not in self._watched and (accessors := _accessors(value)):
            self._watched[id(value)] = value, pickle.dumps(accessors[0]()), where

    def expect(self, names: Iterable[str]) -> None:
        """Code with these names is about to run."""
        if any(map(_DRAWS.search, names)):
            importlib.import_module("numpy.random")
            self._watch_shared()
            self._names_draw = True

    def meet(self, value: Any) -> None:
        """The function has reached a module, a function, a class or an object whose code runs as it is."""
        owner = value if isinstance(value, type | FunctionType) else type(value)
        homes = [value.__name__] if owner is ModuleType else [x.__module__ for x in getattr(owner, "__mro__", [owner])]
        self._meets_library |= any(str(home).partition(".")[0] in _SEED_THEMSELVES for home in homes)
        if not all(_NEVER_DRAWS.fullmatch(str(home)) for home in homes):
            self._watch_shared()

    @property
    def may_miss_draws(self) -> bool:
        """A generator that a library makes for itself has no state to watch, and a shared one has other users."""
        return self._is_suspect or (self._names_draw and self._meets_library)

    def _watch_shared(self) -> None:
        for module in filter(None, map(sys.modules.get, ("numpy.random", "random"))):
            self._watch(module.uniform.__self__)
        if torch := sys.modules.get("torch"):
            on_gpus = torch.cuda.default_generators if torch.cuda.is_initialized() else ()  # Not in a forked child.
            for generator in (torch.default_generator, *on_gpus):
                self._watch(generator)

    def restore(self) -> TraceError | None:
        """The error to raise, if any was drawn from."""
        if os.getpid() != self._process:  # The function forked, which seeds Python's generator anew.
            return None
        error = None
        for generator, state, where in self._watched.values():
            get, put = _accessors(generator)  # type: ignore[misc]
            if pickle.dumps(get()) == state:
                continue
            if not (where or self._names_draw) and threading.active_count() > 1:  # Another thread may have drawn.
                self._is_suspect = True
            else:
                put(pickle.loads(state))
                error = host_draw(where)
        return error

"""Worker processes. Each contestant gets its own, so that caches start empty and a crash or a hang costs one case."""

import atexit
import multiprocessing
import os
import pkgutil
import sys
import traceback
from pathlib import Path

START_SECONDS = 300


class Failed(Exception):
    """A call in a worker raised, crashed or ran out of time."""


def environment_for(device: str, caches: Path) -> dict[str, str]:
    """Sends every compiler's disk cache to the folder `caches`."""
    folders = {
        "NVFPY_CACHE_DIR": "nvfpy",
        "TORCHINDUCTOR_CACHE_DIR": "inductor",
        "TRITON_CACHE_DIR": "triton",
        "JAX_COMPILATION_CACHE_DIR": "jax",
        "CUDA_CACHE_PATH": "driver",
    }
    return {variable: str(caches / folder) for variable, folder in folders.items()} | {
        "NVFPY_CACHE": "1",
        "NVFPY_DEVICE": "cuda" if device == "cuda" else "sim",
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        **({"JAX_PLATFORMS": "cpu"} if device == "cpu" else {}),
    }


class Worker:
    """A process set up for one contestant. It starts at once, in the background, and again after it dies.

    Functions are named as "module:function", so that the parent need not import torch.
    """

    def __init__(self, contestant: str, device: str, caches: Path, warm_up: bool = True, **variables: str) -> None:
        self._setup = (environment_for(device, caches) | variables, contestant, device, warm_up)
        self._spawn()

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _spawn(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, *self._setup))
        self._process.start()
        theirs.close()
        self._machine: dict[str, str] | Failed | None = None

    def ready(self) -> dict[str, str]:
        """Wait for the set-up, and describe the machine. A set-up that failed is not tried again."""
        if self._machine is None:
            try:
                self._machine = self._receive(START_SECONDS)
            except Failed as error:
                self._machine = error
        if isinstance(self._machine, Failed):
            raise self._machine
        return self._machine

    def is_running(self) -> bool:
        return self._process.is_alive()

    def call(self, function: str, *arguments: object, timeout: float):
        self.ready()
        if not self.is_running():
            self._spawn()
            self.ready()
        self._pipe.send((function, arguments))
        return self._receive(timeout)

    def _receive(self, timeout: float):
        if not self._pipe.poll(timeout):
            self.close(patience=0)
            raise Failed(f"no answer within {timeout:g} s")
        try:
            value, error, usable = self._pipe.recv()
        except (EOFError, OSError):
            self.close()
            raise Failed(f"the process died with status {self._process.exitcode}") from None
        if not usable:
            self.close(patience=0)
        if error:
            raise Failed(error)
        return value

    def close(self, patience: float = 3) -> None:
        self._pipe.close()
        self._process.join(patience)
        self._process.kill()
        self._process.join()


def _serve(pipe, environment: dict[str, str], *setup: object) -> None:
    os.environ.update(environment)
    os.dup2(2, 1)  # Standard output is for the report.
    function, arguments = "benchmarks.measure:start", setup
    try:
        while True:
            pipe.send(_attempt(function, arguments))
            function, arguments = pipe.recv()
    except (EOFError, OSError):
        atexit.register(os._exit, 0)  # Tearing torch down takes seconds, and leaves nothing that is needed.


def _attempt(function: str, arguments: tuple) -> tuple[object, str | None, bool]:
    try:
        return pkgutil.resolve_name(function)(*arguments), None, True
    except Exception as error:
        traceback.print_exception(error, limit=-4, chain=False)
        measure = sys.modules.get("benchmarks.measure")
        return None, f"{type(error).__name__}: {error}", measure is not None and measure.is_usable()

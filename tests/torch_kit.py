"""What the tests of the torch.compile back end share."""

import os

import pytest

torch = pytest.importorskip("torch")

from nvfpy.interop.torch_backend import backend, driver, meta  # noqa: E402
from nvfpy.interop.torch_backend.kinds import Kind  # noqa: E402
from nvfpy.interop.torch_backend.partition import Region  # noqa: E402


def compiled(function, **choices):
    return torch.compile(function, backend=backend, **choices)


class Graphs(list):
    """The partition of each graph that the back end was given."""

    def ops(self, kind):
        nodes = [node for parts in self for node, own in parts.kinds.items() if own is kind]
        if os.environ.get("NVFPY_DEVICE") == "cuda":  # Scalars that torch keeps on the CPU cost no kernel.
            nodes = [node for node in nodes if any(tensor.is_cuda for tensor in meta.tensors(node))]
        return [node.target.__name__ for node in nodes if hasattr(node.target, "_schema")]

    @property
    def fused(self):
        return self.ops(Kind.FUSED)

    @property
    def in_torch(self):
        return self.ops(Kind.LIBRARY)

    @property
    def regions(self):
        return [step for parts in self for step in parts.steps if isinstance(step, Region)]


@pytest.fixture
def graphs(monkeypatch):
    seen, partition = Graphs(), driver.partition

    def recording(*args, **kwargs):
        seen.append(partition(*args, **kwargs))
        return seen[-1]

    monkeypatch.setattr(driver, "partition", recording)
    torch.compiler.reset()
    torch.manual_seed(0)
    return seen


@pytest.fixture
def place(device):
    """Where tensors live."""
    return "cuda" if device == "cuda" else "cpu"


@pytest.fixture
def randn(place):
    return lambda *shape, **options: torch.randn(shape, device=place, **options)

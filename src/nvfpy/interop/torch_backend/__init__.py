"""The `torch.compile` back end. torch finds it by its entry point, under the name "nvfpy".

`driver` has torch functionalize the captured graph (`view_updates`, `attention`, `decompositions`), simplifies it
(`convolutions`, `layouts`, `rewrites`, `padding`) and divides it into a forward and a backward (`recomputation`,
`saved_values`). `partition` cuts each into library ops and fused regions, `epilogues` moves a few matrix products into
those, and `reuse` lets results take the memory of dying tensors. `regions` turns a region into a jitted function
through `lowerings/`, and `host` writes the Python that calls them in order.
"""

import torch

if torch.__version__ < (2, 9):  # The imports below would fail on one of torch's private modules.
    raise ImportError(f"the nvfpy back end needs torch 2.9 or later, but this is torch {torch.__version__}")

from nvfpy.interop.torch_backend.driver import backend

__all__ = ["backend"]

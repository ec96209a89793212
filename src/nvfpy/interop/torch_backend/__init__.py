"""The `torch.compile` back end. torch finds it by its entry point, under the name "nvfpy"."""

from nvfpy.interop.torch_backend.driver import backend

__all__ = ["backend"]

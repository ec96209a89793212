"""`to_device`: puts an array on a GPU without another array library."""

from __future__ import annotations

import os
from typing import Any

import numpy as np

from nvfpy.errors import ArgumentError
from nvfpy.graph.nodes import row_major
from nvfpy.runtime.device import device_at
from nvfpy.runtime.device_array import DeviceArray, upload
from nvfpy.runtime.layout import Layout, address_of
from nvfpy.runtime.libraries import describe, library_of
from nvfpy.runtime.placement import check_device_name, device_index, is_simulated
from nvfpy.runtime.runners import host_array


def to_device(array: Any, device: str | None = None) -> DeviceArray | np.ndarray:
    """A row-major copy of the array where jitted functions run: on a GPU, or for the simulator a NumPy array."""
    device = (os.environ.get("NVFPY_DEVICE") or None) if device is None else device
    check_device_name(device)
    keep: list[object] = []
    try:
        array = array if library_of(array) else np.asarray(array)
    except ValueError as error:
        raise ArgumentError(f"to_device takes an array or nested lists of numbers ({error})") from None
    described = describe(array, "array", keep)
    assert described is not None
    (_, library, layout), address, _ = described
    host = host_array(address, layout, library)
    if is_simulated(device):
        return host.copy()
    dense = np.asarray(host, order="C")
    index = device_index(device or "")
    index = max(layout.device, 0) if index is None else index
    return upload(address_of(dense), Layout(layout.shape, row_major(layout.shape), layout.dtype), device_at(index))

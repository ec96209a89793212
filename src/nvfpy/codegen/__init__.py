"""From lowered kernel IR to a cubin: the printer, the device helpers, and NVRTC."""

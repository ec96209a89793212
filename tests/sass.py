"""A kernel's machine code as text."""

import subprocess


def sass_of(kernel, directory):
    from cuda.pathfinder import find_nvidia_binary_utility

    (directory / "kernel.cubin").write_bytes(kernel.cubin)
    command = [find_nvidia_binary_utility("nvdisasm"), "-c", directory / "kernel.cubin"]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout

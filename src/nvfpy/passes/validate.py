"""Refuse a kernel that the GPU cannot launch. The IR is left as it is.

    kernel k(blocks=n, threads=2048)    ->    ScheduleError: a block has at most 1024 threads

The scheduling verbs refuse the same things earlier; this also covers IR that a pass or a test has made.
"""

from nvfpy.errors import ScheduleError
from nvfpy.gpu import MAX_THREADS
from nvfpy.ir.kernel import KernelIR


def validate(kernel: KernelIR) -> KernelIR:
    gpu = kernel.gpu
    if not 1 <= kernel.threads <= MAX_THREADS:
        raise ScheduleError(f"{kernel.name} has {kernel.threads} threads; a block has at most {MAX_THREADS}")
    if kernel.cluster > gpu.max_cluster:
        raise ScheduleError(
            f"{kernel.name} has clusters of {kernel.cluster} blocks; {gpu.arch} allows {gpu.max_cluster}"
        )
    if kernel.resident_blocks * kernel.threads > gpu.threads_per_sm:
        raise ScheduleError(
            f"{kernel.resident_blocks} blocks of {kernel.threads} threads cannot be resident on {gpu.arch}; "
            f"at most {gpu.threads_per_sm // kernel.threads} can"
        )
    return kernel

"""Read after write: put a barrier between a write to shared memory and the reads that follow it.

    store parts[warp] = total            store parts[warp] = total
    part = load parts[lane]        ->    barrier
                                         part = load parts[lane]

It is a cluster barrier if other blocks write the buffer.
"""

from nvfpy.ir.barriers import separate
from nvfpy.ir.kernel import KernelIR


def raw_sync(kernel: KernelIR) -> KernelIR:
    return separate(kernel, first="writes", then="reads")

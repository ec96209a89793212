"""Turn special instructions into generic `asm` nodes, so that the printer needs no knowledge of them.

    async tile[i] = in[j] width=4          asm "cp.async.cg.shared.global [%0], [%1], 16;" target=tile[i] source=in[j]
    async commit                     ->    asm "cp.async.commit_group;"
    barrier scope=cluster half=wait        asm "barrier.cluster.wait.aligned;"

The instructions are in `ir.ptx`.
"""

from nvfpy.ir.kernel import AsyncCommit, AsyncCopy, AsyncWait, Clock, KernelIR
from nvfpy.ir.ptx import as_asm
from nvfpy.ir.traverse import rewrite, walk


def inline_ptx(kernel: KernelIR) -> KernelIR:
    if kernel.cluster == 1 and {AsyncCopy, AsyncCommit, AsyncWait, Clock}.isdisjoint(map(type, walk(kernel))):
        return kernel
    return rewrite(kernel, as_asm)

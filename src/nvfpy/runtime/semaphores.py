"""Zeroed memory in which a kernel's blocks count each other. Each launch finds it zero and leaves it zero.

Launches that may overlap must not share any. Zeroing it anew would take as long as a small kernel does, so each stream
keeps its own. A captured launch may replay on any stream, and gets a piece of a reserve for good.
"""

from nvfpy.gpu import SECTOR_BYTES
from nvfpy.locks import new_lock
from nvfpy.runtime import driver
from nvfpy.runtime.driver import call
from nvfpy.runtime.memory import Heap

_STREAM_BYTES = 256 << 10  # Enough for the look-back of a scan over 512 MiB.
_MAX_STREAMS = 128
_RESERVE_BYTES = 4 << 20
_MAX_PIECE_BYTES = 32 << 10  # A kernel that needs more runs long enough to hide a memset.


class Semaphores:
    """Those of one GPU. Its context must be current."""

    def __init__(self, heap: Heap, has_reserve: bool) -> None:
        self._heap, self._has_reserve, self._lock = heap, has_reserve, new_lock()
        self._of_streams: dict[int, int] = {}
        self._reserve = self._taken = 0

    def address(self, size: int, stream: int) -> int | None:
        """Of `size` bytes for one launch on the stream. None if the caller must allocate and zero them."""
        if size > _STREAM_BYTES:
            return None
        if driver.is_capturing(stream):
            return self._piece_of_reserve(size) if self._has_reserve else None
        if (identity := driver.stream_identity(stream)) is None:
            return None
        if identity not in self._of_streams:
            if len(self._of_streams) >= _MAX_STREAMS:
                return None
            address = self._heap.allocate(_STREAM_BYTES, stream)
            call("cuMemsetD8Async", address, 0, _STREAM_BYTES, stream)
            self._of_streams.setdefault(identity, address)
        return self._of_streams[identity]

    def _piece_of_reserve(self, size: int) -> int | None:
        with self._lock:
            if size > min(_MAX_PIECE_BYTES, _RESERVE_BYTES - self._taken):
                return None
            self._reserve = self._reserve or _zeroed_now(_RESERVE_BYTES)
            address = self._reserve + self._taken
            self._taken += -(-size // SECTOR_BYTES) * SECTOR_BYTES
            return address


def _zeroed_now(size: int) -> int:
    """New memory that is zero for every stream. It disturbs no capture, and waits for no other work."""
    with driver.relaxed_capture(), driver.temporary_stream() as stream:
        address = int(call("cuMemAlloc", size))
        call("cuMemsetD8Async", address, 0, size, stream)
        call("cuStreamSynchronize", stream)
    return address

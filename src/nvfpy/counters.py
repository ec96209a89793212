"""The counters behind `nv.stats()`."""

from attrs import define, evolve


@define
class Stats:
    """What nvfpy has done since the process started."""

    traces: int = 0
    lowerings: int = 0
    compiles: int = 0
    disk_hits: int = 0
    launches: int = 0


COUNTERS = Stats()


def stats() -> Stats:
    """A snapshot of the counters: traces, lowerings, NVRTC compiles, disk cache hits and launches."""
    return evolve(COUNTERS)

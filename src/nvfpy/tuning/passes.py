"""Tuning of the passes."""

from typing import NamedTuple


class Passes(NamedTuple):
    # reductions
    few_partials: int = 4  # Up to this many partial results, every thread reads them all: cheaper than more shuffles.
    max_partial_reads: int = 16  # Per thread. Past it, dividing the elements among threads is worth a second barrier.
    min_thinning: int = 8  # A round that divides the states by less than this saves less than its barrier costs.
    max_unrolled_merges: int = 32  # More run in a serial loop, to keep the code small.
    states_in_flight: int = 4  # How many other blocks' states a thread loads at once, to overlap their latencies.
    fetch_registers: int = 32  # The registers that those states may take.

    # circular_buffer
    producer_registers: int = 24  # The fewest that `setmaxnreg` allows. A producer only starts copies.
    consumer_registers: int = 232  # The most that a consumer asks for. Two such warp groups leave the producer 40.

    # unroll
    few_steps: int = 3  # A loop this short is peeled even if no step loses all guards, since each keeps only its own.
    cheap_statements: int = 2  # A cast and an accumulation, which cost less than their guard.
    min_skipped: int = 8  # Steps of a guarded loop, from which threads that are wholly past the edge branch around it.
    narrow_bytes: int = 2  # Wider quotients take long enough to store that the branch in each division is hidden.
    elements_per_divisor: int = 8  # Fewer do not pay for the second copy of the loop that a shared test needs.

    # vectorize
    min_realigned: int = 4  # Fewer narrow loads than this are cheaper than two wide ones and a shift.

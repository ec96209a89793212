"""Tuning for the graph's rewrites, and for cutting it into stages."""

from typing import NamedTuple


class Operands(NamedTuple):
    """Which sums of products are tiled as matmuls, and what is done to their operands first."""

    min_results: int = 128  # With fewer results, tiles gain nothing,
    min_length: int = 8  # nor do they with a shorter sum.
    min_uses_to_store: int = 16  # A computed operand whose elements are used less often is recomputed for each use.
    max_uses_to_compute: int = 256  # Up to here the tensor cores take a computed operand from registers, unstored,
    min_side_to_compute: int = 64  # if it has so many rows and columns,
    max_computed_cost: int = 24  # and takes no more instructions for each element,
    max_computed_nodes: int = 64  # nor more nodes, views included.
    max_uses_to_gather: int = 256  # Up to here an operand's rows are gathered into its tiles, unstored.
    page_rows: int = (
        64  # So are pages of a multiple of this, whatever the uses. Smaller ones hold up the producer warp.
    )
    min_products_to_transpose: int = 1 << 31  # Float32 gains a fifth, which from here on outweighs a launch,
    min_uses_to_transpose: int = 512  # and the copy of an operand whose elements are used so often.
    min_products_to_align: int = 1 << 29  # Fewer take about as long as the launch that copies a misaligned operand.
    min_uses_to_align: int = 128  # With fewer uses of each element, the copy costs more than narrow loads do.
    min_wide_side_to_align: int = 256  # Float32 and float64 take longer, and repay it once all three sides are so long.
    min_products_to_convert: int = 1 << 25  # The first two limits for a copy without which the tensor cores cannot take
    min_uses_to_convert: int = 16  # an operand at all.


class Nesting(NamedTuple):
    """Which matmuls are computed inside the reductions that use them."""

    max_width: int = 256  # Of a second matmul's result, whose whole row a warp keeps in its registers.
    max_cheap_depth: int = 512  # Computing such a matmul twice costs about what storing and loading its result does.
    results_per_multiprocessor: int = 1 << 13  # With fewer, a deep matmul must split its sum to fill the GPU.


class Rewrites(NamedTuple):
    unrolled_length: int = 4  # A reduction this short is spelled out whenever it feeds a long one.
    unrolled_length_of_pairs: int = 16  # Threads then read far apart, which pays only if the arrays read are small.
    online_min_length: int = 256  # In a shorter row, rescaling each thread's sum costs more than cheaper terms save.
    online_block_elements: int = 1 << 14  # Blocks share a longer row, and the online softmax saves them an exchange.
    separate_updates: int = 4  # A longer run of adjacent slice assignments is cheaper as one concatenation.
    in_place_updates: int = 16  # Up to this many updates of an argument are written straight into it, a stage each.


class Loops(NamedTuple):
    """Which loops go inside a kernel, and how the others are launched."""

    node_instructions: int = 1 << 17  # One block gets through these in the time that a CUDA graph takes for a node.
    access_instructions: int = 4  # What a load or a store counts as.
    nodes_per_test: int = 4  # Testing a flag in a CUDA graph takes as long as these.
    steps_per_node: int = 4  # Of an inner loop, which lose as much time with the wrong threads as a node takes.
    largest_part: int = 1 << 16  # Elements of a stage that one block may own.
    launch_bound_elements: int = 1 << 19  # A larger stencil gains more from swapping two arrays than from staying.
    max_stages: int = 48  # In one kernel.
    parameter_bytes: int = 32_000
    elements_per_thread: int = 4  # That a thread of a resident block has in flight.
    elements_of_a_point: int = 16  # With no more in any stage, a part goes to one thread and not to a block.
    resident_products: int = 1 << 22  # Multiplications. A larger matmul needs tiles, and so a kernel of its own.
    points_per_block: int = 128
    max_parallel_elements: int = 1 << 28  # Elements that independent steps may store when they run side by side.
    strip: int = 1 << 17  # Steps on single numbers that run side by side, if not all can: a few warps on each SM.
    transposed_rows: int = 1 << 15  # With fewer, the L1 caches hold a line of each row from one step to the next,
    transposed_columns: int = 8  # and shorter rows share their lines.
    nodes_per_turn: int = 64  # A turn of a CUDA graph's WHILE node costs as much as three kernel nodes.
    direct_launches: int = 48  # Fewer are launched one by one, since recording a graph costs more.


class FusionRoots(NamedTuple):
    """When a value is computed once, and not again inside each of its users."""

    max_inlined_pieces: int = 4  # Each piece of an inlined concatenation costs every element a masked load.
    max_arrays: int = 24  # In one inlined expression: half of a stage's limit, so that an op on two of them fits.
    max_view_depth: int = 8  # Each nested view may add divisions to an index.
    max_repeated_cost: int = 48  # Instructions per element that cost about as much as a trip through memory.
    max_repeated_cost_of_pairs: int = 400  # The same for a value of all pairs, which could take all the memory:
    min_expansion: int = 256  # one that has so many times the elements of the arrays that it reads and feeds,
    min_pairs: int = 1 << 24  # and so many in all.
    max_repeated_size: int = 800  # Of the code of all copies of a value, even if they compute different elements.
    gather_cost: int = 24  # In instructions: a load that waits for its index, and may take a sector for one element.
    near_bytes: int = 1 << 14  # Gathers that stay within this share their sectors through the L1 cache,
    few_choices: int = 4  # and so do the neighbours that choose among no more places than this.
    max_contexts: int = 16  # Views track no more uses than this separately, to keep planning linear.
    min_broadcast: int = 4  # A value that is repeated this many times by a broadcast is worth storing,
    min_broadcast_cost: int = 10  # if it takes this many instructions, as a division does,
    min_broadcast_elements: int = 1 << 20  # and if its user is large enough to hide another launch.
    min_nested_elements: int = 1 << 24  # Of a nested matmul's result, for the same,
    min_nested_repeats: int = 256  # and the uses there of each element of a row's or a column's value.


class Stages(NamedTuple):
    """How much one kernel may take on. The heuristics have a schedule for whatever stays within these."""

    max_compile_cost: int = 2000  # 1,000 additions or 76 sines. Past that, compile time grows faster than the code.
    fold_size: int = 20  # What a reduction or scan adds to the code, with its exchanges between threads.
    section_share: float = 0.6  # Of a full kernel, for a section of a longer chain, whose last section also compiles.
    cut_range: float = 0.6  # A cut may fall in this last part of a section, which should hold a whole step.
    pattern_length: int = 8  # Ops that tell one place in a repeated step from another.
    max_roots: int = 48  # Each may need accumulators or a store.
    max_arrays: int = 48  # That are read. Each takes parameters and address registers.
    siblings_tried: int = 3  # Of the groups that read the same array, only the latest, to keep planning linear.
    alignments_tried: int = 4  # Ways to line up two groups' indices, for the same reason.
    on_chip_elements: int = 1 << 15  # Of one row, in the registers of one block.
    strided_rows_together: int = 16  # Strided rows share sectors with their neighbours, so a block takes this many.
    small_elements: int = 1 << 16  # One block gets through these in about the time of a launch.
    wide_strip: int = 256  # Columns. Reading narrower strips twice is slower than two kernels that read whole rows.
    column_accumulators: int = 1 << 14  # That fit in the registers of each block that a row is spread over.
    uncoalesced_elements: int = 1 << 23  # Reading fewer in uncoalesced rows costs less than another launch.
    uncoalesced_length: int = 1024  # A shorter row shares its warp with its neighbours, whose loads fill the sectors.
    unaligned_run: int = 64  # Contiguous runs up to this long lose much to narrow loads, unless they are whole vectors.

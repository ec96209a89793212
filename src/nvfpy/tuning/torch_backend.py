"""Tuning for the `torch.compile` back end, which decides before it knows the target."""

# The share of a graph's peak memory that overwriting a tensor must save. It costs two plans and a kernel of its own.
LEAST_REUSE_GAIN = 0.005

ROW_MULTIPLE = 8  # cuBLAS uses its fast kernels on rows of a multiple of 16 bytes.

LARGEST_CONSTANT = 1 << 20  # In bytes. Masks up to this size are computed while compiling, in about a millisecond.

DEPTHWISE_WINDOWS = (3, 5, 7)  # Sides of squares. In channels-last, a window of 1 x 4 took cuDNN 3 times as long.

LONGEST_COPIED_VECTOR = 1 << 16  # Of those that a forward saves only to recompute from. It covers biases.

LARGEST_POOLING_WINDOW = 9  # In elements. Windows are unrolled, so larger ones are left to torch's loops.

# The products that take their activation as an epilogue. With a GELU that saves 10 to 18% of the pair's time.
LONGEST_EPILOGUE_SUM = 768  # Beyond this it saves 5%, which does not repay a second of compiling,
LEAST_EPILOGUE_RESULTS = 1 << 24  # and a result that stays in the L2 cache saves nothing.
LEAST_EPILOGUE_SIDE = 384  # A narrower result would fill few of a tile's columns.
EPILOGUE_MULTIPLE = 32  # Of the lengths of rows. Others have not been measured.

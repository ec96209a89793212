"""Random numbers, and users' own functions and reductions."""

from nvfpy.frontend.extensions import random
from nvfpy.frontend.extensions.cuda_functions import cuda_function
from nvfpy.frontend.extensions.custom_reductions import reduce
from nvfpy.frontend.extensions.random import rand_like, randn_like

__all__ = ["cuda_function", "rand_like", "randn_like", "random", "reduce"]

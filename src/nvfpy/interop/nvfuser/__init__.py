"""nvFuser's `FusionDefinition` interface, published as `nvfpy.nvfuser`.

`ops/` records a `graph`. The `executor` cuts it into `steps` at library calls, and runs the rest by `replay` through
the array functions under `jit`. The `evaluator` runs the same graph op by op in torch, for `validation`.
"""

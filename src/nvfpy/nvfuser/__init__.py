"""nvFuser's Python interface, on nvfpy's compiler: `from nvfpy.nvfuser import FusionDefinition, DataType`."""

from nvfpy.interop.nvfuser import ops
from nvfpy.interop.nvfuser.caches import LRUCache, LruFusionCache
from nvfpy.interop.nvfuser.datatypes import DataType
from nvfpy.interop.nvfuser.definition import FusionDefinition
from nvfpy.interop.nvfuser.executor import FusionExecutorCache, KernelExecutor
from nvfpy.interop.nvfuser.fusion import Fusion, translate_fusion
from nvfpy.interop.nvfuser.graph import (
    BroadcastOp,
    Expr,
    FusionGuard,
    IterDomain,
    ReshapeOp,
    SqueezeOp,
    Statement,
    TensorDomain,
    TensorView,
    Val,
)
from nvfpy.interop.nvfuser.inputs import compute_tensor_descriptor, define_scalar, define_tensor
from nvfpy.interop.nvfuser.profiler import FusionProfile, KernelProfile, PythonProfiler
from nvfpy.interop.nvfuser.unsupported import (
    CacheOp,
    CompileParams,
    HeuristicParams,
    IdMappingMode,
    LaunchParams,
    LoadStoreOpType,
    MatmulParams,
    MemoryType,
    Merge,
    ParallelType,
    PointwiseParams,
    ReductionParams,
    SchedulerType,
    Split,
    benchmark_utils,
    execute_with_dtensors,
    idm,
    multidevice,
    nvf_cutlass,
    schedule,
)
from nvfpy.interop.nvfuser.validation import get_val_tolerances, validate_with_auto_inferred_outputs
from nvfpy.interop.nvfuser.version import __version__, version
from nvfpy.nvfuser import nvfuser_direct_version, pytorch_utils

__all__ = [
    "BroadcastOp",
    "CacheOp",
    "CompileParams",
    "DataType",
    "Expr",
    "Fusion",
    "FusionDefinition",
    "FusionExecutorCache",
    "FusionGuard",
    "FusionProfile",
    "HeuristicParams",
    "IdMappingMode",
    "IterDomain",
    "KernelExecutor",
    "KernelProfile",
    "LRUCache",
    "LaunchParams",
    "LoadStoreOpType",
    "LruFusionCache",
    "MatmulParams",
    "MemoryType",
    "Merge",
    "ParallelType",
    "PointwiseParams",
    "PythonProfiler",
    "ReductionParams",
    "ReshapeOp",
    "SchedulerType",
    "Split",
    "SqueezeOp",
    "Statement",
    "TensorDomain",
    "TensorView",
    "Val",
    "__version__",
    "benchmark_utils",
    "compute_tensor_descriptor",
    "define_scalar",
    "define_tensor",
    "execute_with_dtensors",
    "get_val_tolerances",
    "idm",
    "multidevice",
    "nvf_cutlass",
    "nvfuser_direct_version",
    "ops",
    "pytorch_utils",
    "schedule",
    "translate_fusion",
    "validate_with_auto_inferred_outputs",
    "version",
]

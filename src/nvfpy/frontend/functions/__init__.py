"""The array API standard's functions and nvfpy's extensions, one module per topic."""

from nvfpy.dtypes import BY_NAME
from nvfpy.frontend.array import API_VERSIONS
from nvfpy.frontend.functions import (
    complex_views,
    creation,
    data_types,
    elementwise,
    exponentials,
    indexing,
    joining,
    manipulation,
    products,
    reductions,
)
from nvfpy.frontend.functions.complex_views import *  # noqa: F403
from nvfpy.frontend.functions.creation import *  # noqa: F403
from nvfpy.frontend.functions.data_types import *  # noqa: F403
from nvfpy.frontend.functions.elementwise import *  # noqa: F403
from nvfpy.frontend.functions.exponentials import *  # noqa: F403
from nvfpy.frontend.functions.indexing import *  # noqa: F403
from nvfpy.frontend.functions.joining import *  # noqa: F403
from nvfpy.frontend.functions.manipulation import *  # noqa: F403
from nvfpy.frontend.functions.products import *  # noqa: F403
from nvfpy.frontend.functions.reductions import *  # noqa: F403

__all__: list[str] = []
__all__ += complex_views.__all__
__all__ += creation.__all__
__all__ += data_types.__all__
__all__ += elementwise.__all__
__all__ += exponentials.__all__
__all__ += indexing.__all__
__all__ += joining.__all__
__all__ += manipulation.__all__
__all__ += products.__all__
__all__ += reductions.__all__

__array_api_version__ = API_VERSIONS[-1]
__array_namespace_info__ = data_types.NamespaceInfo


def __getattr__(name: str) -> object:
    """bfloat16 and the float8 types, which cost the import of ml_dtypes."""
    if name in BY_NAME:
        return BY_NAME[name].numpy
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

"""A nightly fashion recommender: it reads event logs and images, and publishes Delta tables of top-K items."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from hvacf.errors import HvacfError

if TYPE_CHECKING:
    from hvacf.retrieval.top_k.search import top_k
    from hvacf.serving.api import load

__version__ = "0.2.0"
__all__ = ["HvacfError", "__version__", "load", "top_k"]

# Imported on first use, so that the command line starts without numba and Arrow.
_LAZY_MODULES = {"load": "hvacf.serving.api", "top_k": "hvacf.retrieval.top_k.search"}


def __getattr__(name: str) -> Any:
    if name not in _LAZY_MODULES:
        raise AttributeError(f"module 'hvacf' has no attribute {name!r}")
    return getattr(import_module(_LAZY_MODULES[name]), name)

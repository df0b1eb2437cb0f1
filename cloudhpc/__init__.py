"""Cloud classes from satellite archives, without human labels.

satellite files -patches-> patch store -train-> run -cluster-> model -label-> atlas
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cloudhpc.errors import CloudhpcError, Stopped
    from cloudhpc.pipeline.cluster import cluster
    from cloudhpc.pipeline.embed import embed
    from cloudhpc.pipeline.fetch import fetch
    from cloudhpc.pipeline.label import label
    from cloudhpc.pipeline.patches import patches
    from cloudhpc.pipeline.train import train
    from cloudhpc.selftest.demo import demo
    from cloudhpc.selftest.doctor import doctor

__version__ = "0.1.0.dev0"
__all__ = ["CloudhpcError", "Stopped", "cluster", "demo", "doctor", "embed", "fetch", "label", "patches", "train"]

_HOMES = {
    "CloudhpcError": "errors",
    "Stopped": "errors",
    "cluster": "pipeline.cluster",
    "demo": "selftest.demo",
    "doctor": "selftest.doctor",
    "embed": "pipeline.embed",
    "fetch": "pipeline.fetch",
    "label": "pipeline.label",
    "patches": "pipeline.patches",
    "train": "pipeline.train",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that `cloudhpc --help` needs no torch and training needs no pyhdf."""
    if name not in _HOMES:
        raise AttributeError(f"module 'cloudhpc' has no attribute {name!r}")
    return getattr(import_module(f"cloudhpc.{_HOMES[name]}"), name)

"""Cloud classes from satellite archives, without human labels.

satellite files -patches-> patch store -train-> run -cluster-> model -label-> atlas -> analyses, report
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cloudhpc.errors import CloudhpcError, Stopped
    from cloudhpc.pipeline.cluster import cluster
    from cloudhpc.pipeline.embed import embed
    from cloudhpc.pipeline.fetch import fetch
    from cloudhpc.pipeline.label import label
    from cloudhpc.pipeline.loaded import LoadedModel, load_model
    from cloudhpc.pipeline.patches import patches
    from cloudhpc.pipeline.train import train
    from cloudhpc.selftest.demo import demo
    from cloudhpc.selftest.doctor import doctor
    from cloudhpc.studies.change import export, grid, transitions, trends
    from cloudhpc.studies.evaluate import evaluate
    from cloudhpc.studies.neighbors import neighbors
    from cloudhpc.studies.profiles import profiles
    from cloudhpc.studies.report import report
    from cloudhpc.studies.site_path import site_path

__version__ = "0.1.0.dev0"
__all__ = [
    "CloudhpcError",
    "LoadedModel",
    "Stopped",
    "cluster",
    "demo",
    "doctor",
    "embed",
    "evaluate",
    "export",
    "fetch",
    "grid",
    "label",
    "load_model",
    "neighbors",
    "patches",
    "profiles",
    "report",
    "site_path",
    "train",
    "transitions",
    "trends",
]

_HOMES = {
    "CloudhpcError": "errors",
    "Stopped": "errors",
    "cluster": "pipeline.cluster",
    "demo": "selftest.demo",
    "doctor": "selftest.doctor",
    "embed": "pipeline.embed",
    "fetch": "pipeline.fetch",
    "label": "pipeline.label",
    "load_model": "pipeline.loaded",
    "LoadedModel": "pipeline.loaded",
    "patches": "pipeline.patches",
    "train": "pipeline.train",
    "evaluate": "studies.evaluate",
    "export": "studies.change",
    "grid": "studies.change",
    "neighbors": "studies.neighbors",
    "profiles": "studies.profiles",
    "report": "studies.report",
    "site_path": "studies.site_path",
    "transitions": "studies.change",
    "trends": "studies.change",
}


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


def __getattr__(name: str) -> Any:
    """Import on first use, so that `cloudhpc --help` needs no torch and training needs no pyhdf."""
    if name not in _HOMES:
        raise AttributeError(f"module 'cloudhpc' has no attribute {name!r}")
    return getattr(import_module(f"cloudhpc.{_HOMES[name]}"), name)

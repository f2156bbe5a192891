"""Collaborative filtering on Apache Spark that uses what is known about users and items.

The public surface is the names below, `sparkcf.ml` and `sparkcf.cli.main`. Every other module is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from sparkcf.errors import InputError, require_python

if TYPE_CHECKING:
    from sparkcf.api.forgetting import forget
    from sparkcf.api.inspection import inspect
    from sparkcf.api.lists import evaluate_lists
    from sparkcf.api.model import Model, load
    from sparkcf.api.selection import compare, tune
    from sparkcf.api.training import train
    from sparkcf.live.recommender import Recommender
    from sparkcf.models.spectral.losses import Loss
    from sparkcf.models.spectral.penalties import Penalty

__version__ = "0.4.0"
__all__ = [
    "InputError",
    "Loss",
    "Model",
    "Penalty",
    "Recommender",
    "compare",
    "evaluate_lists",
    "forget",
    "inspect",
    "load",
    "train",
    "tune",
]

_HOMES = {
    "Loss": "sparkcf.models.spectral.losses",
    "Model": "sparkcf.api.model",
    "Penalty": "sparkcf.models.spectral.penalties",
    "Recommender": "sparkcf.live.recommender",
    "compare": "sparkcf.api.selection",
    "evaluate_lists": "sparkcf.api.lists",
    "forget": "sparkcf.api.forgetting",
    "inspect": "sparkcf.api.inspection",
    "load": "sparkcf.api.model",
    "train": "sparkcf.api.training",
    "tune": "sparkcf.api.selection",
}


def __getattr__(name: str) -> Any:
    # Lazy, so that an executor imports only the modules that its task uses.
    if name not in _HOMES:
        raise AttributeError(f"module 'sparkcf' has no attribute {name!r}")
    require_python()
    return getattr(import_module(_HOMES[name]), name)

"""Kinetic modelling of dynamic brain PET.

Every model is exported under its function's name, and imported on first use.
"""

from importlib import import_module
from typing import Any

from bids_petquant.core.models import MODELS

__version__ = "0.1.0"

_EXPORTS = {
    "Fit": "kinetics.fit",
    "Frames": "kinetics.frames",
    "InputFunction": "kinetics.input_function",
    "PetQuantError": "core.errors",
    "Status": "kinetics.fit",
    "set_thread_count": "core.threads",
} | {model.function: model.module for model in MODELS.values()}

__all__ = sorted(_EXPORTS)


def __getattr__(name: str) -> Any:
    if name not in _EXPORTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_EXPORTS[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]

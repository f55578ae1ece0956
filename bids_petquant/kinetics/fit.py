"""What every model returns."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


class Status(IntEnum):
    """How the fit of one curve ended. From `NO_SIGNAL` on there is no fit and values are NaN."""

    OK = 1
    ON_BOUND = 2
    NOT_IDENTIFIABLE = 3
    NO_SIGNAL = 4
    NOT_FINITE = 5
    NOT_CONVERGED = 6
    IMPLAUSIBLE = 7

    @property
    def label(self) -> str:
        return self.name.lower().replace("_", "-")


@dataclass(frozen=True, eq=False)
class Fit(Mapping[str, Array]):
    """Parameters by name, each of the shape of the curves without their last axis."""

    parameters: dict[str, Array]
    status: NDArray[np.uint8]
    """A `Status` for each curve."""
    se: dict[str, Array] = field(default_factory=dict)
    """With ``errors=True``: standard errors, in the parameters' units."""
    fitted: Array | None = None
    """With ``fitted=True``: the model's curves, NaN in frames that it does not describe."""
    quality: dict[str, Array] = field(default_factory=dict)
    """With ``fitted=True``: measures of each fit, such as ``AIC``."""
    info: dict[str, Any] = field(default_factory=dict)
    """Values that hold for all curves, ready for a JSON sidecar."""

    def __getitem__(self, name: str) -> Array:
        return self.parameters[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.parameters)

    def __len__(self) -> int:
        return len(self.parameters)

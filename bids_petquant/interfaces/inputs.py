"""What a model is fitted against."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, eq=False)
class Input:
    """A reference curve, an input function, STARE's solution or a dose."""

    value: Any
    sidecar: dict[str, Any] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)
    """Values that the data gave to the options of the models."""
    frames: slice = field(default_factory=lambda: slice(None))
    """Those that it covers."""
    for_voxels: "Input | None" = None
    """Where the regions are corrected for partial volume, the input that is not."""

"""Fingerprints, which decide whether earlier work can be used again."""

import dataclasses
import hashlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from bids_petquant import __version__


def fingerprint(*values: Any) -> str:
    """Changes with the values, with the files that they name, and with this program's version."""
    digest = hashlib.sha256(__version__.encode())
    for piece in _pieces(values):
        digest.update(piece.encode(errors="replace") + b"\0")
    return digest.hexdigest()[:32]


def _pieces(value: Any) -> Iterator[str]:
    if dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        value = list(value.items())
    if isinstance(value, list | tuple):
        yield f"[{len(value)}"
        for item in value:
            yield from _pieces(item)
    elif isinstance(value, np.ndarray):
        yield f"{value.shape}{value.dtype}{hashlib.sha256(value.tobytes()).hexdigest()}"
    elif isinstance(value, Path) and value.is_file():
        yield f"{value}:{value.stat().st_size}:{value.stat().st_mtime_ns}"
    else:
        yield repr(value)

"""Fingerprints, which decide whether earlier work can be used again."""

import dataclasses
import hashlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from bids_petquant import __version__

_ENDS = 2**18  # bytes that are read from each end of a file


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
        yield f"{value.name}:{_signature(value)}"
    else:
        yield repr(value)


def _signature(path: Path) -> str:
    """Follows a file's content where that is cheap, so that a copy counts as the same file."""
    stat = path.stat()
    with path.open("rb") as stream:
        ends = stream.read(_ENDS)
        stream.seek(max(stat.st_size - _ENDS, len(ends)))
        ends += stream.read()
    # A gzip file ends with the checksum and the length of its content.
    summed = stat.st_size <= 2 * _ENDS or (path.suffix == ".gz" and any(ends[-4:]))
    return f"{stat.st_size}:{hashlib.sha256(ends).hexdigest()}:{summed or stat.st_mtime_ns}"

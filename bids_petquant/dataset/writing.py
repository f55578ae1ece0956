"""Writing files, each of which appears whole or not at all."""

import csv
import json
import math
import os
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from bids_petquant.core.errors import OutputError
from bids_petquant.dataset.text import FORMULA
from bids_petquant.kinetics.fit import Array

if TYPE_CHECKING:
    from bids_petquant.dataset.images import Header


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Report a full disk or a missing permission as the user's problem."""
    try:
        yield
    except OSError as error:
        raise OutputError(
            f"cannot be written ({error.strerror or error}); give a writable folder with space",
            path,
        ) from None


@contextmanager
def atomically(path: Path) -> Iterator[Path]:
    """A hidden file to write, which takes the name `path` when the block ends well."""
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield partial
            partial.replace(path)
        finally:
            with suppress(OSError):
                partial.unlink()


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Wait until no other job holds `path`. A lock ends with its process, however that ends."""
    from filelock import FileLock

    lock = FileLock(path.with_name(f".{path.name}.lock"), mode=0o666)
    with writing(path.parent):
        path.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def write_text(path: Path, text: str) -> None:
    with atomically(path) as partial:
        partial.write_text(text, encoding="utf-8")


def write_json(path: Path, fields: Mapping[str, Any]) -> None:
    write_text(path, json.dumps(_plain(fields), indent=2, ensure_ascii=False) + "\n")


def write_table(path: Path, columns: Mapping[str, Iterable[Any]]) -> None:
    """A TSV with n/a for what is missing, and no cell that a spreadsheet would run."""
    with atomically(path) as partial, partial.open("w", encoding="utf-8", newline="") as stream:
        writer = csv.writer(stream, delimiter="\t", lineterminator="\n")
        writer.writerow(map(_cell, columns))
        writer.writerows(zip(*(map(_cell, column) for column in columns.values()), strict=True))


def write_image(path: Path, data: Array, like: "Header") -> None:
    """A ``.nii.gz`` of `data`, which is in RAS order, stored as `like` is."""
    import nibabel as nib
    from isal import igzip

    stored = like.to_stored(data.astype(np.uint8) if data.dtype == bool else data)
    image = nib.Nifti1Image(stored, like.stored.affine)
    image.set_sform(like.stored.affine, like.code or 1)
    image.set_qform(like.stored.affine, like.code or 1)
    image.header.set_xyzt_units("mm")
    with atomically(path) as partial:
        partial.write_bytes(igzip.compress(image.to_bytes(), compresslevel=1, mtime=0))


def _cell(value: Any) -> str:
    if isinstance(value, float | np.floating):
        return f"{value:.10g}" if math.isfinite(value) else "n/a"
    if isinstance(value, str):
        return "'" + value if FORMULA.match(value) else value or "n/a"
    return "n/a" if value is None else str(value)


def _plain(value: Any) -> Any:
    """`value` in the types that JSON has."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return os.fspath(value) if isinstance(value, Path) else value

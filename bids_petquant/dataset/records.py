"""The record of each scan in the output folder: how its last run ended, and which files are its."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, ValidationError, field_validator
from pydantic.alias_generators import to_pascal

from bids_petquant import __version__
from bids_petquant.core.errors import DataError
from bids_petquant.core.models import MODELS
from bids_petquant.dataset.names import Entities, pet_folder
from bids_petquant.dataset.text import read_json
from bids_petquant.dataset.writing import locked, write_json, writing

DATA = "data"
"""The part that holds a scan's masks, labels and curves."""


class _Json(BaseModel):
    model_config = ConfigDict(alias_generator=to_pascal, populate_by_name=True)


class Part(_Json):
    """Files that are replaced together: one model's, or an input that models share."""

    keys: dict[str, str]
    """The fingerprints of the inputs that these files were made from."""
    view: str = ""
    """The ``pvc-`` and ``seg-`` of its regions."""
    files: list[str] = []
    """Names within the scan's ``pet`` folder."""
    warnings: list[str] = []

    @field_validator("files")
    @classmethod
    def _only_names(cls, files: list[str]) -> list[str]:
        if any(Path(file).name != file or not file.startswith("sub-") for file in files):
            raise ValueError("not a file name")
        return files


class Record(_Json):
    """``logs/<scan>_status.json``. Results count only while the status is ``done``."""

    format_version: int = 1
    software_version: str = __version__
    scan: str
    entities: Entities
    raw_scans: list[str]
    """The raw scans behind it: several where runs were joined."""
    tracer: str | None = None
    status: Literal["done", "failed", "incomplete"] = "done"
    errors: list[str] = []
    skipped: dict[str, str] = {}
    """Why each of the default models that did not run could not."""
    fingerprint: str = ""
    """Of the plan that made the results."""
    view: str = ""
    """That of the last run."""
    parts: dict[str, Part] = {}
    """By model or input; the name of a part of another view ends with a space and that view."""

    @property
    def current(self) -> "Record":
        """Without the parts of other views."""
        parts = {name: part for name, part in self.parts.items() if part.view == self.view}
        return self.model_copy(update={"parts": parts})

    @property
    def models(self) -> list[str]:
        return [label for label in MODELS if label in self.parts]

    @property
    def warnings(self) -> list[str]:
        return list(
            dict.fromkeys(line for part in self.current.parts.values() for line in part.warnings)
        )

    def files(self, output_dir: Path, part: str | None = None) -> list[Path]:
        """The files of one part, or of all."""
        folder = output_dir / pet_folder(self.entities)
        return [
            folder / f for name, p in self.parts.items() if part in (None, name) for f in p.files
        ]


def record_path(output_dir: Path, scan: str) -> Path:
    return output_dir / "logs" / f"{scan}_status.json"


def read_record(path: Path) -> Record:
    try:
        return Record.model_validate(read_json(path))
    except (ValidationError, DataError):
        raise DataError("this record is damaged; delete it and run the scan again", path) from None


def read_records(output_dir: Path, subject: str | None = None) -> list[Record]:
    """The records of one participant, or of all, in order of name."""
    start = "sub-" if subject is None else f"sub-{subject}_"
    paths = sorted((output_dir / "logs").glob("sub-*_status.json"))
    return [read_record(path) for path in paths if path.name.startswith(start)]


@contextmanager
def editing(output_dir: Path, scan: str) -> Iterator[Record | None]:
    """The scan's record as it stands, which no other job can change during the block."""
    path = record_path(output_dir, scan)
    with locked(path), writing(output_dir):
        yield read_record(path) if path.exists() else None


def save(output_dir: Path, record: Record) -> None:
    write_json(record_path(output_dir, record.scan), record.model_dump(by_alias=True))

"""The record of each scan in the output folder: how its last run ended, and which files are its."""

import shutil
from collections.abc import Iterator, Mapping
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
from bids_petquant.dataset.writing import atomically, locked, write_json, writing

DATA = "data"
"""The part that holds a scan's masks, labels and curves."""


class _Json(BaseModel):
    model_config = ConfigDict(alias_generator=to_pascal, populate_by_name=True)


class Part(_Json):
    """Files that are replaced together: one model's, or an input that models share."""

    keys: dict[str, str]
    """The fingerprints of the shared inputs that these files were made from, by part."""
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
    parts: dict[str, Part] = {}

    @property
    def models(self) -> list[str]:
        return [label for label in MODELS if label in self.parts]

    @property
    def warnings(self) -> list[str]:
        return list(dict.fromkeys(line for part in self.parts.values() for line in part.warnings))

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
def _editing(output_dir: Path, scan: str) -> Iterator[Record | None]:
    """The scan's record as it stands, which no other job can change during the block."""
    path = record_path(output_dir, scan)
    with locked(path), writing(output_dir):
        yield read_record(path) if path.exists() else None


def _save(output_dir: Path, record: Record) -> None:
    write_json(record_path(output_dir, record.scan), record.model_dump(by_alias=True))


def reuse(output_dir: Path, scan: str, fingerprint: str) -> Record | None:
    """The scan's record, if the same plan made its results and they are all still there."""
    with _editing(output_dir, scan) as old:
        if not (old and old.fingerprint == fingerprint):
            return None
        if not all(file.exists() for file in old.files(output_dir)):
            return None
        if old.status != "done":
            _save(output_dir, old := old.model_copy(update={"status": "done", "errors": []}))
        return old


def record_failure(output_dir: Path, record: Record) -> Record:
    """Note why a run failed. What earlier runs wrote stays, but no longer counts."""
    with _editing(output_dir, record.scan) as old:
        kept = old.model_dump(include={"fingerprint", "skipped", "parts"}) if old else {}
        failed = {"status": "failed", "fingerprint": "", "skipped": {}, "parts": {}}
        record = Record.model_validate(record.model_dump() | failed | kept)
        _save(output_dir, record)
    return record


def publish(output_dir: Path, record: Record, staged: Mapping[str, Path]) -> Record:
    """Put the `staged` files, by name, in the place of what they replace.

    Models that an earlier run fitted to the same data stay. The record lists the old files and
    the new until all are in place, so that a run which is killed here can be cleaned up after.
    """
    folder = output_dir / pet_folder(record.entities)
    with _editing(output_dir, record.scan) as old:
        earlier = old.parts if old else {}
        record = record.model_copy(update={"parts": _still_valid(earlier, record) | record.parts})
        listed = {file for part in earlier.values() for file in part.files}
        kept = {file.name for file in record.files(output_dir)} - set(staged)
        unfinished = {name: part for name, part in record.parts.items() if kept & set(part.files)}
        unfinished["unfinished"] = Part(keys={}, files=sorted((listed | set(staged)) - kept))
        pending = {"status": "incomplete", "fingerprint": "", "parts": unfinished}
        _save(output_dir, record.model_copy(update=pending))
        for name in listed - kept:
            (folder / name).unlink(missing_ok=True)
        for partial in folder.glob(".*.partial"):
            if partial.name[1:].rsplit(".", 2)[0] in listed:
                partial.unlink()
        for name, source in staged.items():
            with atomically(folder / name) as partial:
                shutil.copyfile(source, partial)
        _save(output_dir, record)
    _forget_failures(output_dir, record)
    return record


def _still_valid(earlier: dict[str, Part], record: Record) -> dict[str, Part]:
    """The earlier models that this run neither fitted again nor changed the inputs of."""
    keys = {name: key for part in record.parts.values() for name, key in part.keys.items()}
    models = {
        label: part
        for label, part in earlier.items()
        if label in MODELS
        and label not in record.parts
        and all(keys.get(name, key) == key for name, key in part.keys.items())
    }
    needed = {name for part in models.values() for name in part.keys}
    return {name: part for name, part in earlier.items() if name in needed} | models


def _forget_failures(output_dir: Path, record: Record) -> None:
    """Drop what was recorded under a raw scan's name before its true name was known."""
    for name in set(record.raw_scans) - {record.scan}:
        if record_path(output_dir, name).exists():
            with _editing(output_dir, name) as other:
                if other and not other.parts:
                    record_path(output_dir, name).unlink()

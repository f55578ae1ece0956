"""Putting a run's results in the place of those that they outdate, and of no others."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from bids_petquant.core.errors import PetQuantError
from bids_petquant.core.models import MODELS
from bids_petquant.dataset.names import parse_name, pet_folder
from bids_petquant.dataset.records import Part, Record, editing, read_record, record_path, save
from bids_petquant.dataset.writing import atomically


def reuse(output_dir: Path, scan: str, fingerprint: str) -> Record | None:
    """The scan's record, if the same plan made its results and they are all still there."""
    with editing(output_dir, scan) as old:
        if not (old and old.fingerprint == fingerprint):
            return None
        if not all(file.exists() for file in old.files(output_dir)):
            return None
        if old.status != "done":
            save(output_dir, old := old.model_copy(update={"status": "done", "errors": []}))
    _retire_rivals(output_dir, old)
    return old


def record_failure(output_dir: Path, record: Record) -> None:
    """Note why a run failed. What earlier runs wrote stays, but no longer counts."""
    with editing(output_dir, record.scan) as old:
        kept = old.model_dump(include={"fingerprint", "skipped", "view", "parts"}) if old else {}
        failed = {"status": "failed", "fingerprint": "", "skipped": {}, "parts": {}}
        save(output_dir, record := Record.model_validate(record.model_dump() | failed | kept))
    _retire_rivals(output_dir, record)


def publish(
    output_dir: Path, record: Record, staged: Mapping[str, Path]
) -> tuple[Record, list[str]]:
    """Put the `staged` files in place, by name. Also returns the models that this outdated.

    The record lists the old files and the new until all are in place, so that a run which is
    killed here can be cleaned up after.
    """
    folder = output_dir / pet_folder(record.entities)
    with editing(output_dir, record.scan) as old:
        earlier = old.parts if old else {}
        survivors = dict(_survivors(earlier, record, folder))
        kept = {file for part in survivors.values() for file in part.files}
        listed = {file for part in earlier.values() for file in part.files}
        unfinished = {"unfinished": Part(keys={}, files=sorted((listed | set(staged)) - kept))}
        pending = {"status": "incomplete", "fingerprint": "", "parts": survivors | unfinished}
        save(output_dir, record.model_copy(update=pending))
        for name in listed - kept:
            (folder / name).unlink(missing_ok=True)
        for partial in folder.glob(".*.partial"):
            if partial.name[1:].rsplit(".", 2)[0] in listed:
                partial.unlink()
        for name, source in staged.items():
            with atomically(folder / name) as partial:
                shutil.copyfile(source, partial)
        parts = survivors | {n: _joined(survivors.get(n), p) for n, p in record.parts.items()}
        save(output_dir, record := record.model_copy(update={"parts": parts}))
    _retire_rivals(output_dir, record)
    now = {(_base(name), part.view) for name, part in parts.items()}
    gone = (n for n, p in earlier.items() if _base(n) in MODELS and (_base(n), p.view) not in now)
    return record, list(gone)


def _base(name: str) -> str:
    return name.partition(" ")[0]


def _joined(earlier: Part | None, part: Part) -> Part:
    if earlier is None:
        return part
    update = {"keys": earlier.keys | part.keys, "files": earlier.files + part.files}
    return part.model_copy(update=update)


def _survivors(earlier: dict[str, Part], new: Record, folder: Path) -> Iterator[tuple[str, Part]]:
    """The earlier models that were not fitted again, whose inputs stand, and what they rest on."""
    keys = {name: key for part in new.parts.values() for name, key in part.keys.items()}
    written = {file for part in new.parts.values() for file in part.files}
    standing = {
        name: part
        for name, part in earlier.items()
        if part.keys and all(keys.get(kind, key) == key for kind, key in part.keys.items())
    }
    models = {
        name: part
        for name, part in standing.items()
        if _base(name) in MODELS and not (_base(name) in new.parts and part.view == new.view)
    }
    for name, part in standing.items():
        shared = _base(name) not in MODELS and any(part.view == m.view for m in models.values())
        if name in models or shared:
            files = [
                file for file in part.files if file not in written and (folder / file).exists()
            ]
            if part.view != new.view and _base(name) in new.parts:
                files = [file for file in files if _names_its_view(file)]
            title = _base(name) if part.view == new.view else f"{_base(name)} {part.view}"
            yield title, part.model_copy(update={"files": files})


def _names_its_view(file: str) -> bool:
    entities, suffix, _ = parse_name(file)
    return suffix == "kinpar" or "seg" in entities


def _retire_rivals(output_dir: Path, record: Record) -> None:
    """Keep one injection from counting twice, under its runs' names and under the joined one."""
    subject = f"sub-{record.entities['sub']}"
    for path in (output_dir / "logs").glob("sub-*_status.json"):
        name = path.name.removesuffix("_status.json")
        if name == record.scan or name.partition("_")[0] != subject:
            continue
        with suppress(PetQuantError):  # a damaged record is its own scan's problem
            if not set(read_record(path).raw_scans).isdisjoint(record.raw_scans):
                with editing(output_dir, name) as rival:
                    if rival:
                        _retire(output_dir, rival, record)


def _retire(output_dir: Path, rival: Record, record: Record) -> None:
    theirs, ours = set(rival.raw_scans), set(record.raw_scans)
    # A failure that came before the scan's pvc- variants were known stands under the raw name.
    nameless = not rival.parts and "pvc" in record.entities and "pvc" not in rival.entities
    if record.status == "done" and (theirs < ours or nameless):
        for file in rival.files(output_dir):
            file.unlink(missing_ok=True)
        record_path(output_dir, rival.scan).unlink()
    elif theirs != ours and rival.status == "done":
        reason = f"its runs were since processed as {record.scan}; run them together again"
        save(output_dir, rival.model_copy(update={"status": "failed", "errors": [reason]}))

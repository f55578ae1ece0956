"""Finding the raw scans that a run asks for."""

import re
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bids_petquant.core.errors import (
    InvalidBIDSError,
    MissingInputError,
    NothingMatchedError,
    PetQuantError,
    UsageError,
)
from bids_petquant.core.settings import Settings
from bids_petquant.core.tracers import find_tracer
from bids_petquant.dataset.names import (
    NIFTI,
    RAW_ENTITIES,
    Entities,
    applies,
    format_entities,
    parse_entities,
    parse_name,
    pet_folder,
    read_metadata,
    same_label,
)
from bids_petquant.dataset.text import read_json

Filter = Mapping[str, Sequence[str | None]]
"""The labels that each entity may have; None stands for its absence, and ``*`` for any."""

_LONG_NAMES = {
    "subject": "sub",
    "session": "ses",
    "acquisition": "acq",
    "tracer": "trc",
    "reconstruction": "rec",
    "segmentation": "seg",
    "ceagent": "ce",
}
_FILTERED = ("pet", "t1w", "dseg", "tacs")


@dataclass(frozen=True)
class RawScan:
    """One PET acquisition in the raw dataset."""

    path: Path
    """Its image or, in a dataset without images, its sidecar."""
    entities: Entities

    @property
    def name(self) -> str:
        return format_entities(self.entities)


def check_description(root: Path, strict: bool) -> None:
    """Refuse a folder that is not a raw BIDS dataset."""
    if not root.is_dir():
        raise MissingInputError("no such folder; give the root of a BIDS dataset", root)
    if not strict:
        return
    path = root / "dataset_description.json"
    remedy = "or pass --skip-bids-validation"
    try:
        fields = read_json(path)
    except PetQuantError as error:
        raise InvalidBIDSError(f"{error.message}, {remedy}", path) from None
    for field in ("Name", "BIDSVersion"):
        if field not in fields:
            raise InvalidBIDSError(f"is missing; add it, {remedy}", path, field)
    if fields.get("DatasetType") == "derivative":
        raise InvalidBIDSError(
            f"this is a derivative; give the raw dataset and name this one with --derivatives, "
            f"{remedy}",
            path,
            "DatasetType",
        )


def check_name(root: Path, scan: RawScan) -> None:
    """Refuse a name that breaks BIDS's rules, since other files are matched by it."""
    expected = {k: v for k, v in scan.entities.items() if k in RAW_ENTITIES}
    name = format_entities(expected) + "_pet" + parse_name(scan.path).extension
    if scan.path.suffix == ".gz" and scan.path.with_suffix("").exists():
        raise InvalidBIDSError("the same image is also there as .nii; keep one", scan.path)
    if root / pet_folder(expected) / name != scan.path:
        raise InvalidBIDSError(
            "the name does not follow sub-X[_ses-X][_task-X][_trc-X][_rec-X][_run-N]_pet, or "
            "disagrees with its folder; rename it, or pass --skip-bids-validation",
            scan.path,
        )


def read_filters(settings: Settings) -> dict[str, Filter]:
    """The entity filters of the options and of ``--bids-filter-file``, by kind of file."""
    filters: dict[str, dict[str, Any]] = {kind: {} for kind in _FILTERED}
    path = settings.bids_filter_file
    for kind, query in (read_json(path) if path else {}).items():
        if kind.lower() not in filters or not isinstance(query, dict):
            raise UsageError(f"give objects of entities under {', '.join(_FILTERED)}", path, kind)
        for key, labels in query.items():
            if key not in ("datatype", "suffix", "extension"):
                listed = labels if isinstance(labels, list) else [labels]
                texts = [None if label is None else str(label) for label in listed]
                filters[kind.lower()][_LONG_NAMES.get(key, str(key))] = texts
    if unknown := set(filters["pet"]) - set(RAW_ENTITIES):
        raise UsageError("is not an entity of PET scans", path, min(unknown))
    options = {
        "sub": settings.participant_label,
        "ses": settings.session_label,
        "task": settings.task_id,
        "rec": settings.rec_label,
        "run": settings.run_label,
    }
    filters["pet"] |= {key: labels for key, labels in options.items() if labels}
    return dict(filters)


def matches(entities: Entities, wanted: Filter) -> bool:
    return all(
        any(same_label(key, entities.get(key), x) or (x == "*" and key in entities) for x in labels)
        for key, labels in wanted.items()
    )


def index_scans(root: Path, subjects: Sequence[str | None] = ()) -> list[RawScan]:
    """The PET scans of `subjects`, or of everyone. No other folder is entered, and no JSON read."""
    from bids.layout import BIDSLayout, BIDSLayoutIndexer

    named = [re.escape(label) for label in subjects if label and "*" not in subjects]
    labels = "|".join(named) or "[^/]+"
    wanted = rf"/sub-({labels})(/ses-[^/]+)?(/pet(/[^/.][^/]*_pet\.(json|nii|nii\.gz))?)?"
    indexer = BIDSLayoutIndexer(index_metadata=False, ignore=[re.compile(f"^(?!({wanted})$)/.")])
    with warnings.catch_warnings(action="ignore"):
        layout = BIDSLayout(root, validate=False, indexer=indexer)
    paths = sorted(Path(file).relative_to(layout.root) for file in layout.get_files())
    # A file belongs to the participant and session of its folder, whatever its name says.
    found = [
        RawScan(root / path, parse_name(path).entities | parse_entities("_".join(path.parts[:-2])))
        for path in paths
        if path.parent.name == "pet"
    ]
    # A sidecar stands for a scan only if no other file inherits from it.
    images = {scan.name: scan for scan in found if parse_name(scan.path).extension in NIFTI}
    folders: dict[Path, list[RawScan]] = {}
    for scan in found:
        folders.setdefault(scan.path.parent, []).append(scan)
    alone = [
        scan
        for scans in folders.values()
        for scan in scans
        if scan.path.suffix == ".json"
        and not any(other != scan and applies(scan.entities, other.entities) for other in scans)
    ]
    return sorted([*images.values(), *alone], key=lambda scan: scan.name)


def select_scans(settings: Settings, scans: list[RawScan], wanted: Filter) -> list[RawScan]:
    """The scans that pass the filters. A label that matches nothing is a mistake."""
    root = settings.bids_dir
    for key, labels in wanted.items():
        for label in labels:
            # Some participants may lack a session, a task or a run that others have.
            certain = key == "sub" or "sub" not in wanted
            if label and certain and not any(matches(s.entities, {key: [label]}) for s in scans):
                raise NothingMatchedError(f"there is no PET scan of {key}-{label}", root)
    chosen = [scan for scan in scans if matches(scan.entities, wanted)]
    if settings.tracer_label:
        chosen = [scan for scan in chosen if _has_tracer(root, scan, settings.tracer_label)]
    if not chosen:
        there = ", ".join(scan.name for scan in scans[:4]) + (", ..." if len(scans) > 4 else "")
        raise NothingMatchedError(
            f"the filters match none of its PET scans ({there})"
            if scans
            else "there is no sub-*/[ses-*/]pet/*_pet.nii[.gz] here",
            root,
        )
    return chosen


def _has_tracer(root: Path, scan: RawScan, labels: Sequence[str]) -> bool:
    name = scan.entities.get("trc")
    with suppress(PetQuantError):
        name = name or read_metadata(root, scan.path).fields.get("TracerName")
    # A scan whose tracer cannot be read is kept, so that its fault is reported.
    return not name or find_tracer(str(name)).name in {find_tracer(x).name for x in labels}

"""BIDS file names, and the sidecars that a file inherits."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from bids_petquant.core.anatomy import plain
from bids_petquant.dataset.text import read_json

Entities = dict[str, str]

RAW_ENTITIES = ("sub", "ses", "task", "acq", "trc", "rec", "run")
ENTITIES = (*RAW_ENTITIES, "recording", "pvc", "space", "seg", "label", "desc", "model", "meas")
"""In the order that they have in the names of outputs."""
NIFTI = (".nii.gz", ".nii")


class Name(NamedTuple):
    entities: Entities
    suffix: str
    extension: str


def parse_name(path: Path | str) -> Name:
    """Every entity of a name, known to BIDS or not.

    >>> parse_name("sub-01_pvc-gtm_tacs.tsv")
    Name(entities={'sub': '01', 'pvc': 'gtm'}, suffix='tacs', extension='.tsv')
    """
    *pairs, last = Path(path).name.split("_")
    suffix, dot, extension = last.partition(".")
    return Name(parse_entities("_".join(pairs)), suffix, dot + extension)


def parse_entities(text: str) -> Entities:
    return {pair.partition("-")[0]: pair.partition("-")[2] for pair in text.split("_") if pair}


def format_entities(entities: Mapping[str, str | None]) -> str:
    """The start of a file name. Entities that BIDS does not know follow those of raw data."""
    rank = {key: float(i) for i, key in enumerate(ENTITIES)}
    keys = sorted(entities, key=lambda key: rank.get(key, len(RAW_ENTITIES) - 0.5))
    return "_".join(f"{key}-{entities[key]}" for key in keys if entities[key] is not None)


def pet_folder(entities: Mapping[str, str]) -> Path:
    """Where a scan's files lie within a dataset."""
    return Path(*(f"{key}-{entities[key]}" for key in ("sub", "ses") if key in entities), "pet")


def same_label(key: str, one: str | None, other: str | None) -> bool:
    """Runs are numbers, so ``run-01`` is ``run-1``; other labels are text."""
    if key == "run" and one and other:
        return one.lstrip("0") == other.lstrip("0")
    return one == other


def applies(general: Mapping[str, str], specific: Mapping[str, str]) -> bool:
    """Whether `specific` has every entity of `general`."""
    return all(same_label(key, label, specific.get(key)) for key, label in general.items())


def sibling(path: Path, extension: str) -> Path:
    return path.with_name(path.name.removesuffix(parse_name(path).extension) + extension)


def inherited(root: Path, path: Path, extension: str = ".json") -> list[Path]:
    """The files that describe `path` by BIDS's inheritance principle, the most specific last."""
    entities, suffix, _ = parse_name(path)
    found = []
    for folder in reversed(path.relative_to(root).parents):
        here = {p: parse_name(p) for p in (root / folder).glob(f"*{suffix}{extension}")}
        fitting = [
            p for p, n in here.items() if n.suffix == suffix and applies(n.entities, entities)
        ]
        found += sorted(fitting, key=lambda p: (len(here[p].entities), p))
    return found


class Metadata(NamedTuple):
    """A file's sidecar fields, and for each the file that gave it."""

    fields: dict[str, Any]
    origins: dict[str, Path]
    files: list[Path]
    own: Path
    """Where a missing field belongs."""

    def origin(self, field: str) -> Path:
        return self.origins.get(field, self.own)

    def units(self, column: str) -> Any:
        """The unit that a table's sidecar states for a column, if any."""
        entries = (entry for key, entry in self.fields.items() if plain(key) == plain(column))
        return next((entry.get("Units") for entry in entries if isinstance(entry, dict)), None)


def read_metadata(root: Path, path: Path, corrections: Mapping[str, Any] = {}) -> Metadata:
    files = inherited(root, path)
    fields: dict[str, Any] = {}
    origins: dict[str, Path] = {}
    for file in files:
        fields |= (found := read_json(file))
        origins |= dict.fromkeys(found, file)
    return Metadata(fields | dict(corrections), origins, files, sibling(path, ".json"))

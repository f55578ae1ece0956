"""The scans' regional tables, sorted into analyses that are never pooled."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bids_petquant.core.models import MODELS
from bids_petquant.core.settings import Settings
from bids_petquant.dataset.names import format_entities, parse_name, sibling
from bids_petquant.dataset.text import read_json, read_table
from bids_petquant.group.scans import Scan
from bids_petquant.kinetics.fit import Array, Status

TEXT_COLUMNS = ("index", "name", "status")


class Kind(NamedTuple):
    """What results must share before they are summarised together."""

    tracer: str
    model: str
    seg: str | None = None
    pvc: str | None = None

    @property
    def title(self) -> str:
        entities = format_entities({"pvc": self.pvc, "seg": self.seg}).replace("_", ", ")
        return f"{self.tracer} {self.model}" + (f" ({entities})" if entities else "")

    def stem(self, measure: str, **entities: str) -> str:
        """The start of the names of the files about `measure`."""
        tracer = "".join(filter(str.isalnum, self.tracer)) or "unknown"
        own = {"trc": tracer, "pvc": self.pvc, "seg": self.seg, "model": self.model}
        return format_entities(own | {"meas": measure} | entities)

    def fields(self, measure: str) -> dict[str, Any]:
        """What the sidecars of those files say."""
        return {
            "TracerName": self.tracer,
            "ModelName": self.model,
            "Segmentation": self.seg,
            "PartialVolumeCorrection": self.pvc,
            "Parameter": measure,
            "Units": MODELS[self.model].unit(measure),
        }


def kind_of(scan: Scan, model: str, file: Path) -> Kind:
    entities = parse_name(file).entities
    return Kind(scan.tracer or "unknown", model, entities.get("seg"), entities.get("pvc"))


def is_selected(kind: Kind, settings: Settings) -> bool:
    """Whether ``--models``, ``--seg`` and ``--pvc-label`` let these results through."""
    return (
        (settings.models is None or kind.model in settings.models)
        and (kind.seg is None or settings.seg in (None, kind.seg))
        and (not settings.pvc_label or kind.pvc in settings.pvc_label)
    )


@dataclass(frozen=True, eq=False)
class Analysis:
    """The regional results of one kind. Regions are matched between scans by name."""

    kind: Kind
    scans: list[Scan]
    regions: list[str]
    columns: dict[str, Array]
    """Each ``(n_scans, n_regions)``; NaN, or None in text, where a scan lacks the region."""
    sidecars: list[dict[str, Any]]

    @property
    def present(self) -> Array:
        return self.columns["name"].astype(bool)

    @property
    def measures(self) -> list[str]:
        """The parameters that are summarised and tested, the outcome first."""
        return [name for name in (*MODELS[self.kind.model].maps, "CMRglc") if name in self.columns]

    @property
    def vague(self) -> Array:
        """Where the data do not determine the outcome.

        In a reference model the same status concerns only the rates, which are then blank.
        """
        concerned = MODELS[self.kind.model].input != "reference"
        return (self.columns["status"] == Status.NOT_IDENTIFIABLE.label) & concerned

    def values(self, measure: str) -> Array:
        """``(n_scans, n_regions)``: what statistics may use."""
        return np.where(self.vague, np.nan, self.columns[measure])


def read_analyses(scans: Sequence[Scan], settings: Settings) -> list[Analysis]:
    """In order of tracer, then of the table of models."""
    found = defaultdict(list)
    for scan in scans:
        for model in MODELS.keys() & scan.files:
            for file in scan.find("_kinpar.tsv", model):
                found[kind_of(scan, model, file)].append((scan, file))
    order = sorted(
        (kind for kind in found if is_selected(kind, settings)),
        key=lambda k: (k.tracer.casefold(), k.seg or "", k.pvc or "", list(MODELS).index(k.model)),
    )
    return [_read(kind, found[kind]) for kind in order]


def _read(kind: Kind, files: list[tuple[Scan, Path]]) -> Analysis:
    regions: dict[str, int] = {}
    cells: dict[str, list[tuple[int, list[int], Any]]] = {title: [] for title in TEXT_COLUMNS[:2]}
    for row, (_, path) in enumerate(files):
        table = read_table(path)
        table.require(MODELS[kind.model].outcome)
        names = _distinct(table.text(table.require("name")))
        places = [regions.setdefault(name, len(regions)) for name in names]
        for i, title in enumerate(table.header):
            values = table.text(i) if title in TEXT_COLUMNS else table.numbers(i)
            cells.setdefault(title, []).append((row, places, values))
    cells["status"] = cells.pop("status", [])
    columns = {}
    for title, pieces in cells.items():
        columns[title] = np.full(
            (len(files), len(regions)), None if title in TEXT_COLUMNS else np.nan
        )
        for row, places, values in pieces:
            columns[title][row, places] = values
    sidecars = [_essentials(read_json(sibling(path, ".json"))) for _, path in files]
    return Analysis(kind, [scan for scan, _ in files], list(regions), columns, sidecars)


def _distinct(names: list[str]) -> list[str]:
    """Labels that share a name are matched in their order.

    >>> _distinct(["a", "b", "a"])
    ['a', 'b', 'a (2)']
    """
    seen: dict[str, int] = defaultdict(int)
    distinct = []
    for name in names:
        seen[name] += 1
        distinct.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return distinct


def _essentials(sidecar: dict[str, Any]) -> dict[str, Any]:
    kept = ("Settings", "SoftwareVersion", "K2Prime", "Units")
    return {key: sidecar[key] for key in kept if key in sidecar}

"""One scan's outputs, read back as the report needs them."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bids_petquant.core.anatomy import tissue
from bids_petquant.core.errors import MissingInputError
from bids_petquant.core.models import MODELS, Model
from bids_petquant.dataset.images import read_frames, read_header
from bids_petquant.dataset.names import parse_name, sibling
from bids_petquant.dataset.records import Record
from bids_petquant.dataset.text import Table, read_json, read_table
from bids_petquant.imaging.resample import Volume
from bids_petquant.kinetics.fit import Array
from bids_petquant.kinetics.frames import Frames
from bids_petquant.reports.page import listed

KBQ = 1000.0
"""Files hold Bq/mL, and charts show kBq/mL."""
TIME = "Time since injection (min)"
ACTIVITY = "Activity (kBq/mL)"


class Curves(NamedTuple):
    """A table with a row for each frame."""

    frames: Frames
    columns: dict[str, Array]
    sidecar: dict[str, Any]


class Regional(NamedTuple):
    """One model's regional table."""

    model: Model
    table: Table
    sidecar: dict[str, Any]

    @property
    def names(self) -> list[str]:
        return self.text("name")

    def text(self, column: str) -> list[str]:
        return self.table.text(self.table.header.index(column))

    def values(self, column: str, regions: list[str]) -> Array:
        """A column, for the named regions."""
        by_name = dict(
            zip(self.names, self.table.numbers(self.table.header.index(column)), strict=True)
        )
        # What is left past this place is rounding error, as in the reference region's own BPND.
        return np.array([by_name.get(name, np.nan) for name in regions]).round(6)


def read_sidecar(path: Path) -> dict[str, Any]:
    return read_json(sibling(path, ".json"))


def read_curves(path: Path) -> Curves:
    table, sidecar = read_table(path), read_sidecar(path)
    start, end, *values = map(table.numbers, range(len(table.header)))
    frames = Frames.from_seconds(start - sidecar["InjectionStart"], end - start)
    return Curves(frames, dict(zip(table.header[2:], values, strict=True)), sidecar)


def read_image(path: Path) -> Volume:
    (data,) = read_frames(path)
    return Volume(data, read_header(path).grid.affine)


@dataclass(frozen=True, eq=False)
class Results:
    """The files of a scan that is done. Each is read when a figure first asks for it."""

    output_dir: Path
    record: Record

    def find(self, ending: str, **entities: str) -> Path | None:
        """The file with this suffix and extension, and no other of the entities that tell files
        apart. Of a map in several spaces it is the one on the PET's grid.
        """
        for path in self._files:
            own = parse_name(path).entities
            alike = all(own.get(k) == entities.get(k) for k in ("label", "desc", "model", "meas"))
            if alike and path.name.endswith(f"_{ending}") and own.get("space") in self._spaces:
                return path
        return None

    def need(self, ending: str, **entities: str) -> Path:
        if path := self.find(ending, **entities):
            return path
        name = "_".join([*(f"{key}-{label}" for key, label in entities.items()), ending])
        raise MissingInputError(f"the scan's record lists no {name}; run the scan again")

    @cached_property
    def _files(self) -> list[Path]:
        return self.record.current.files(self.output_dir)

    @cached_property
    def _spaces(self) -> set[str | None]:
        """The ``space`` of tables, which is none, and that of the mean image."""
        names = [parse_name(path) for path in self._files]
        return {None, *(name.entities.get("space") for name in names if name.suffix == "petref")}

    @cached_property
    def curves(self) -> Curves:
        """The regions' curves."""
        return read_curves(self.need("tacs.tsv"))

    @cached_property
    def mean_image(self) -> Volume:
        return read_image(self.need("petref.nii.gz"))

    @cached_property
    def label_image(self) -> Array:
        return read_image(self.need("dseg.nii.gz")).data

    @cached_property
    def label_names(self) -> dict[int, str]:
        table = read_table(self.need("dseg.tsv"))
        indices = table.numbers(table.require("index")).astype(int).tolist()
        return dict(zip(indices, table.text(table.require("name")), strict=True))

    @cached_property
    def merged(self) -> dict[str, list[str]]:
        """The members of each merged region."""
        return self.curves.sidecar["MergedRegions"]

    @cached_property
    def regions(self) -> list[str]:
        """The regions in the report's order: the merged ones first."""
        return sorted(self.curves.columns, key=lambda name: name not in self.merged)

    @cached_property
    def highest(self) -> list[str]:
        """The regions by falling uptake: merged ones first, then grey matter, then the rest."""
        frames, columns, _ = self.curves
        return sorted(
            columns,
            key=lambda n: (
                n not in self.merged,
                tissue(n) != "grey",
                -columns[n] @ frames.duration,
            ),
        )

    def describe(self, labels: list[str]) -> str:
        """Some labels in words: by the name of the merged region that they make up, if any."""
        whole = [name for name, parts in self.merged.items() if set(parts) == set(labels)]
        if whole and len(labels) > 2:
            return f"the {whole[0].replace('-', ' ')} ({len(labels)} labels)"
        return listed(labels)

    def regional(self, label: str) -> Regional:
        path = self.need("kinpar.tsv", model=label)
        return Regional(MODELS[label], read_table(path), read_sidecar(path))

    def model_sidecar(self, label: str) -> dict[str, Any]:
        return read_sidecar(self.need("kinpar.tsv", model=label))

    def outcome_maps(self, **entities: str) -> dict[str, Path]:
        """The map of each model's outcome, for the models that have one."""
        paths = {
            label: self.find("mimap.nii.gz", model=label, meas=MODELS[label].outcome, **entities)
            for label in self.record.models
        }
        return {label: path for label, path in paths.items() if path}

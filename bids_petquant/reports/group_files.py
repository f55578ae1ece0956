"""The files that the group level wrote, as its report reads them."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from bids_petquant.core.anatomy import MERGED, tissue
from bids_petquant.core.errors import MissingInputError
from bids_petquant.dataset.names import format_entities, parse_name, sibling
from bids_petquant.dataset.text import Table, read_json, read_table
from bids_petquant.kinetics.fit import Array

MOST_REGIONS = 24
"""As many names as fit along a chart."""
_KIND = ("TracerName", "ModelName", "PartialVolumeCorrection", "Segmentation")


@dataclass(frozen=True, eq=False)
class Result:
    """A table or a map, with its sidecar."""

    path: Path

    @cached_property
    def fields(self) -> dict[str, Any]:
        return read_json(sibling(self.path, ".json"))

    @cached_property
    def table(self) -> Table:
        return read_table(self.path)

    @property
    def kind(self) -> tuple[Any, ...]:
        return tuple(map(self.fields.get, _KIND))

    @property
    def title(self) -> str:
        tracer, model, pvc, seg = self.kind
        entities = format_entities({"pvc": pvc, "seg": seg}).split("_")
        return " · ".join(filter(None, (tracer, model, *entities)))

    @property
    def unit(self) -> str:
        return (
            self.fields["Units"].removeprefix("unitless").replace("^3", "³").replace("umol", "µmol")
        )

    @property
    def quantity(self) -> str:
        """An axis's label."""
        return self.fields["Parameter"] + (f" ({self.unit})" if self.unit else "")

    def text(self, title: str) -> Array:
        """A column, with an empty string where it has n/a."""
        cells = self.table.text(self.table.header.index(title))
        return np.array(["" if cell == "n/a" else cell for cell in cells], object)

    def numbers(self, title: str) -> Array:
        return self.table.numbers(self.table.header.index(title))

    def counts(self, title: str) -> Array:
        return np.array([int(cell) if cell else None for cell in self.text(title)], object)

    @property
    def regions(self) -> list[str]:
        """Of a wide table."""
        return list(self.fields["Regions"])

    @cached_property
    def values(self) -> Array:
        """Of a wide table: ``(n_regions, n_scans)``."""
        first = len(self.table.header) - len(self.regions)
        return np.array([self.table.numbers(first + i) for i in range(len(self.regions))])

    @cached_property
    def typical(self) -> Array:
        """Of a wide table: each region's median, or minus infinity if it has no value."""
        return np.ma.median(np.ma.masked_invalid(self.values), axis=1).filled(-np.inf)

    @cached_property
    def brain(self) -> Array:
        """Of a wide table: the regions that charts show. Skull or CSF would only stretch them."""
        inside = np.array([tissue(name) != "other" for name in self.regions])
        return inside | ~inside.any()

    @property
    def main_regions(self) -> Array:
        """Of a wide table: the merged regions or, with few of those, the highest; highest first."""
        order = np.argsort(-self.typical, kind="stable")
        order = order[(np.isfinite(self.typical) & self.brain)[order]]
        merged = order[np.isin(self.regions, list(MERGED))[order]]
        return merged if len(order) > MOST_REGIONS and len(merged) > 5 else order[:MOST_REGIONS]


@dataclass(frozen=True)
class Contents:
    """The results of the last run."""

    results: list[Result]
    warnings: list[str]

    def find(self, suffix: str, fields: dict[str, Any] | None = None) -> list[Result]:
        """Those with this suffix; with `fields`, those of the same kind and parameter."""
        return [
            result
            for result in self.results
            if parse_name(result.path).suffix == suffix
            and all(result.fields[key] == fields[key] for key in (*_KIND, "Parameter") if fields)
        ]


def read_contents(folder: Path) -> Contents:
    path = folder / "contents.json"
    contents = read_json(path) if path.exists() else {}
    if not contents.get("Complete"):
        raise MissingInputError(
            "holds no finished results; run the group level without --reports-only", folder
        )
    names = [name for name in contents["Files"] if not name.endswith(".json")]
    return Contents([Result(folder / name) for name in names], contents["Warnings"])

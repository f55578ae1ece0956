"""Where a step writes its outputs, under their final names, until the scan is published."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bids_petquant import __version__
from bids_petquant.dataset.derivatives import bids_uri
from bids_petquant.dataset.description import NAME
from bids_petquant.dataset.names import Entities, format_entities
from bids_petquant.dataset.writing import write_image, write_json, write_table
from bids_petquant.kinetics.fit import Array

if TYPE_CHECKING:
    from bids_petquant.dataset.images import Header


@dataclass(frozen=True)
class Naming:
    """What every output of a scan has in its name and sidecar."""

    entities: Entities
    space: str | None
    links: dict[str, Path]
    sources: tuple[Path, ...]
    common: dict[str, Any]


@dataclass(frozen=True)
class Stage:
    """`entities` are added to the scan's, and so are the paths in a sidecar's ``Sources``."""

    naming: Naming
    folder: Path
    files: list[Path]
    warnings: list[str]

    def image(
        self, suffix: str, data: Array, like: "Header", sidecar: Mapping[str, Any], **entities: Any
    ) -> None:
        entities = {"space": self.naming.space} | entities
        write_image(self._path(suffix, ".nii.gz", entities), data, like)
        self._sidecar(suffix, sidecar, entities)

    def table(
        self,
        suffix: str,
        columns: Mapping[str, Iterable[Any]],
        sidecar: Mapping[str, Any] | None,
        **entities: Any,
    ) -> None:
        """Without a `sidecar`, the table belongs to the image of the same name."""
        if sidecar is None:
            entities = {"space": self.naming.space} | entities
        write_table(self._path(suffix, ".tsv", entities), columns)
        if sidecar is not None:
            self._sidecar(suffix, sidecar, entities)

    def warn(self, message: str) -> None:
        self.warnings.append(message)

    def _path(self, suffix: str, extension: str, entities: Mapping[str, Any]) -> Path:
        given = {key: label for key, label in entities.items() if label is not None}
        # In a segmentation's name, the description follows the model.
        last = f"_desc-{given.pop('desc')}" if suffix == "dseg" and "desc" in given else ""
        name = format_entities(self.naming.entities | given) + last
        self.files.append(self.folder / f"{name}_{suffix}{extension}")
        return self.files[-1]

    def _sidecar(self, suffix: str, fields: Mapping[str, Any], entities: Mapping[str, Any]) -> None:
        sources = dict.fromkeys((*self.naming.sources, *fields.get("Sources", ())))
        everywhere = {
            "Sources": [bids_uri(path, self.naming.links) for path in sources],
            "SoftwareName": NAME,
            "SoftwareVersion": __version__,
        }
        write_json(
            self._path(suffix, ".json", entities), {**fields, **self.naming.common, **everywhere}
        )

"""Finding one participant's files in other datasets, and naming files by BIDS URIs."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from bids_petquant.dataset.names import (
    NIFTI,
    RAW_ENTITIES,
    Entities,
    Metadata,
    applies,
    parse_name,
    read_metadata,
)


class File(NamedTuple):
    root: Path
    path: Path
    entities: Entities
    suffix: str
    extension: str

    @property
    def raw_entities(self) -> Entities:
        return {key: label for key, label in self.entities.items() if key in RAW_ENTITIES}

    @property
    def anatomical(self) -> bool:
        return self.path.parent.name == "anat"

    def metadata(self) -> Metadata:
        return read_metadata(self.root, self.path)


@dataclass(frozen=True)
class SubjectFiles:
    """The ``anat`` and ``pet`` files of one participant, in some datasets."""

    files: list[File]

    @classmethod
    def index(cls, roots: list[Path], subject: str) -> "SubjectFiles":
        files = []
        for root in roots:
            home = root / f"sub-{subject}"
            for folder in (home, *sorted(home.glob("ses-*"))):
                session = parse_name(f"{folder.name}_x").entities
                for path in sorted([*folder.glob("anat/sub-*"), *folder.glob("pet/sub-*")]):
                    entities, suffix, extension = parse_name(path)
                    files.append(File(root, path, session | entities, suffix, extension))
        return cls(files)

    def of_scan(self, scan: Entities, suffix: str, *extensions: str) -> list[File]:
        """Files in ``pet`` that hold this scan's data, and so have all its entities."""
        return [f for f in self.for_scan(scan, suffix, *extensions) if applies(scan, f.entities)]

    def for_scan(self, scan: Entities, suffix: str, *extensions: str) -> list[File]:
        """Files in ``pet`` that apply to this scan, and perhaps to others."""
        found = self._with(suffix, extensions)
        return [f for f in found if not f.anatomical and applies(f.raw_entities, scan)]

    def anatomy(self, scan: Entities, suffix: str, *extensions: str) -> list[File]:
        """Files in ``anat``: the scan's session's, or else those of the first that has any."""
        found = [f for f in self._with(suffix, extensions) if f.anatomical]
        sessions = [f.entities.get("ses") for f in found]
        nearest = scan.get("ses") if scan.get("ses") in sessions else next(iter(sessions), None)
        return [f for f in found if f.entities.get("ses") == nearest]

    def where(self, root: Path | None = None, /, **entities: str | None) -> "SubjectFiles":
        """Those in `root` with the given labels; None stands for an absent entity."""
        return SubjectFiles(
            [
                file
                for file in self.files
                if root in (None, file.root)
                and all(file.entities.get(key) == label for key, label in entities.items())
            ]
        )

    def _with(self, suffix: str, extensions: tuple[str, ...]) -> list[File]:
        return [
            f for f in self.files if f.suffix == suffix and f.extension in (extensions or NIFTI)
        ]


def bids_uri(path: Path, links: Mapping[str, Path]) -> str:
    """The URI of `path` in the innermost of the linked datasets, or else a file URI."""
    for name, root in sorted(links.items(), key=lambda link: -len(link[1].parts)):
        if path.is_relative_to(root):
            return f"bids:{name}:{path.relative_to(root).as_posix()}"
    return path.as_uri()

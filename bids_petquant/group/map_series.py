"""The scans' maps in template space, sorted into series that are never pooled."""

from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from bids_petquant.core.models import MODELS
from bids_petquant.core.settings import Settings
from bids_petquant.dataset.names import parse_name
from bids_petquant.group.regional import Kind, is_selected, kind_of
from bids_petquant.group.scans import Scan, some
from bids_petquant.group.study import Study

_OWN_SPACES = {None, "T1w", "T2w", "anat", "petref", "fsnative", "individual"}
"""Spaces that differ between participants."""


class Series(NamedTuple):
    """What maps must share to be summarised together."""

    kind: Kind
    measure: str
    space: str
    desc: str | None

    @property
    def title(self) -> str:
        return f"{self.kind.title} {self.desc + ' ' if self.desc else ''}{self.measure} maps"


def find_maps(study: Study, settings: Settings) -> tuple[dict[Series, dict[Scan, Path]], list[str]]:
    """The files of each series that two scans or more have, and warnings."""
    files: dict[Series, dict[Scan, Path]] = defaultdict(dict)
    mapped = defaultdict(set)
    for scan in study.scans:
        for model in (model for model in MODELS if model in scan.files):
            for file in scan.find("_mimap.nii.gz", model):
                entities, kind = parse_name(file).entities, kind_of(scan, model, file)
                space, desc = entities.get("space"), entities.get("desc")
                if is_selected(kind, settings) and desc != "se":
                    mapped[kind].add(scan)
                    if space and space not in _OWN_SPACES and file.exists():
                        files[Series(kind, entities["meas"], space, desc)][scan] = file
    warnings = []
    for kind, scans in mapped.items():
        own = [set(paths) for series, paths in files.items() if series.kind == kind]
        if own and (absent := scans - max(own, key=len)):
            warnings.append(
                f"{kind.title}: group maps need maps in template space, which these scans lack: "
                f"{some(sorted(scan.name for scan in absent))}. Run the participant level with "
                "--output-spaces MNI."
            )
    return {series: paths for series, paths in files.items() if len(paths) > 1}, warnings

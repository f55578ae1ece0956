"""How much each head moved, by this program's estimate or by that of the pipeline before it."""

from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote, urlparse

import numpy as np

from bids_petquant.core.settings import Settings
from bids_petquant.dataset.names import applies, parse_name, pet_folder
from bids_petquant.dataset.text import read_json, read_table
from bids_petquant.group.scans import Scan

MAX_MOTION = 5.0
"""In mm between two frames. A jump of a scanner's resolution also blurs the frame itself."""
_CONFOUNDS = "_desc-confounds_timeseries.tsv"


def largest_motions(scans: Sequence[Scan], settings: Settings) -> list[float]:
    """Each scan's largest framewise displacement in mm; NaN where motion was not estimated."""
    roots = _derivatives(settings)
    return [_largest(_confounds(scan, roots) if scan.status == "done" else []) for scan in scans]


def _derivatives(settings: Settings) -> list[Path]:
    """The datasets that the participant level read, where ``--derivatives`` does not move them."""
    description = settings.output_dir / "dataset_description.json"
    links = read_json(description).get("DatasetLinks", {}) if description.exists() else {}
    roots = {name: Path(unquote(urlparse(uri).path)) for name, uri in links.items()}
    return [root for name, root in (roots | settings.derivatives).items() if name != "raw"]


def _confounds(scan: Scan, roots: Sequence[Path]) -> list[Path]:
    theirs = (
        path
        for root in roots
        for path in (root / pet_folder(scan.entities)).glob(f"*{_CONFOUNDS}")
        if applies(parse_name(path).entities, scan.entities | {"desc": "confounds"})
    )
    return [
        path for path in scan.find(_CONFOUNDS) or theirs if path.exists() and path.stat().st_size
    ]


def _largest(paths: Sequence[Path]) -> float:
    largest = np.nan
    for table in map(read_table, paths):
        if (column := table.find("framewise_displacement")) is not None:
            largest = np.fmax.reduce(table.numbers(column), initial=largest)
    return float(largest)

"""The template and the atlas on it: CerebrA from TemplateFlow, or the user's own."""

import os
import warnings
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from bids_petquant.core.anatomy import structure
from bids_petquant.core.errors import DataError, MissingInputError
from bids_petquant.dataset.images import read_labels, read_volume, same_grid
from bids_petquant.imaging.resample import Volume, move_points, resample_labels
from bids_petquant.kinetics.fit import Array

DEFAULT_SPACE, DEFAULT_ATLAS = "MNI152NLin2009cSym", "CerebrA"

# TemplateFlow's table lacks the second r of the atlas's name; the pattern allows for its return.
_PATTERNS = (
    "res-1_T1w.nii.gz",
    f"res-1_atlas-{DEFAULT_ATLAS}_dseg.nii.gz",
    "atlas-Cereb*A_dseg.tsv",
)

_HINDBRAIN = ("cerebellum", "vermis", "brainstem", "pons", "fourthventricle", "4thventricle")

_OFF_CENTRE = 5.0
"""Millimetres from the midline beyond which a label is plainly on one side."""


@dataclass(frozen=True)
class AtlasFiles:
    """A T1w template, a label image in its space, and the labels' table."""

    template: Path
    labels: Path
    table: Path
    name: str
    space: str


@dataclass(frozen=True, eq=False)
class Atlas:
    """A template and its labels, on one grid."""

    template: Volume
    labels: Volume
    names: dict[int, str]


def default_atlas_files() -> AtlasFiles:
    """CerebrA (Manera et al. 2020) on its template, downloaded if this is its first use.

    Once the files are there, nothing is written and the TemplateFlow client is not even imported.
    """
    from platformdirs import user_cache_dir

    home = Path(os.environ.get("TEMPLATEFLOW_HOME") or user_cache_dir("templateflow")).absolute()
    try:
        if not all(_find(home, pattern) for pattern in _PATTERNS):
            _download(home)
    except (OSError, RuntimeError) as error:
        raise MissingInputError(
            f"the {DEFAULT_ATLAS} atlas is not here and could not be downloaded "
            f"({type(error).__name__}); run once with a network and a writable TEMPLATEFLOW_HOME, "
            "or set TEMPLATEFLOW_HOME to a copy of such a folder",
            home,
        ) from error
    template, labels, table = (_find(home, pattern)[0] for pattern in _PATTERNS)
    return AtlasFiles(template, labels, table, DEFAULT_ATLAS, DEFAULT_SPACE)


def load_atlas(files: AtlasFiles, names: dict[int, str]) -> Atlas:
    """Read an atlas whose table holds `names`, adding cerebral white matter if it has none."""
    template, labels = read_volume(files.template), read_labels(files.labels)
    template = Volume(template.data.astype(np.float32, copy=False), template.affine)
    if not same_grid(labels.grid, template.grid):
        labels = Volume(resample_labels(labels, template.grid), template.affine)
    labelled = labels.data > 0
    if not labelled.any() or np.mean(template.data[labelled] > 0.5 * template.data.mean()) < 0.8:
        raise DataError(
            f"the labels do not lie on the head in {files.template.name}; give the template that "
            "the atlas was drawn on",
            files.labels,
        )
    _check_sides(labels, names, files.table)
    if not any(structure(name)[0] == "cerebralwhitematter" for name in names.values()):
        names = names | _add_white_matter(template, labels, names)
    return Atlas(template, labels, names)


def _find(home: Path, pattern: str) -> list[Path]:
    """TemplateFlow keeps an empty file, or a broken link, for each that it has not yet fetched."""
    found = sorted(home.glob(f"tpl-{DEFAULT_SPACE}/tpl-{DEFAULT_SPACE}_{pattern}"))
    return [path for path in found if path.is_file() and path.stat().st_size]


def _download(home: Path) -> None:
    """Fetch into a folder of our own, so that other jobs never see half a file."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ResourceWarning)
        from templateflow.client import TemplateFlowClient

    folder = home / f"tpl-{DEFAULT_SPACE}"
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".download-", dir=home) as staging:
        client = TemplateFlowClient(staging, use_datalad=False)
        images = {"resolution": 1, "extension": ".nii.gz"}
        client.get(DEFAULT_SPACE, suffix="T1w", desc=None, **images)
        client.get(DEFAULT_SPACE, suffix="dseg", atlas=DEFAULT_ATLAS, **images)
        client.get(DEFAULT_SPACE, suffix="dseg", extension=".tsv")
        for pattern in _PATTERNS:
            if not (fetched := _find(Path(staging), pattern)):
                raise FileNotFoundError(pattern)
            fetched[0].replace(folder / fetched[0].name)


def _from_midline(labels: Volume, mask: Array) -> Array:
    """Millimetres to the right of the labels' middle, for each voxel of `mask`."""
    middle = move_points(np.mean(np.nonzero(labels.data), axis=1), (labels.affine,))
    return move_points(np.array(np.nonzero(mask)), (labels.affine,))[0] - middle[0]


def _check_sides(labels: Volume, names: dict[int, str], table: Path) -> None:
    labelled = labels.data > 0
    indices, owner = np.unique(labels.data[labelled], return_inverse=True)
    across = np.bincount(owner, _from_midline(labels, labelled)) / np.bincount(owner)
    sides = [structure(names.get(index, ""))[1] for index in indices.tolist()]
    if not {"L", "R"} <= set(sides):
        return
    for index, x, side in zip(indices.tolist(), across, sides, strict=True):
        if side == ("L" if x > 0 else "R") and abs(x) > _OFF_CENTRE:
            raise DataError(
                f"label {index}, {names[index]}, lies {abs(x):.0f} mm into the other side of the "
                "head; mend the table, or the orientation in the label image's header",
                table,
            )


def _add_white_matter(template: Volume, labels: Volume, names: dict[int, str]) -> dict[int, str]:
    """Write left and right white matter into `labels`, and return their names."""
    from bids_petquant.imaging.registration.tissues import white_matter

    hindbrain = [i for i, name in names.items() if structure(name)[0].startswith(_HINDBRAIN)]
    white = white_matter(template, labels, hindbrain)
    if not white.any():
        return {}
    left = max(*names, int(labels.data.max())) + 1
    labels.data[white] = left + (_from_midline(labels, white) > 0)
    return {left: "Left-Cerebral-White-Matter", left + 1: "Right-Cerebral-White-Matter"}

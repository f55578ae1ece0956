"""Heads on a 1 mm grid in MNI space, in which each voxel is one tissue."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from os import PathLike
from pathlib import Path

import nibabel as nib
import numpy as np
from scipy import ndimage

from bids_petquant.core.errors import UsageError
from bids_petquant.kinetics.fit import Array
from bids_petquant.simulation.parcellation import NAMES, RIGHT_OF, parcellate
from bids_petquant.simulation.tracers import tissue_group

SHAPE = (197, 233, 240)
ORIGIN = np.array([-98, -134, -130])
"""MNI coordinates of the first voxel. The grid is the template's, with 58 mm more neck."""

AXES = tuple(np.arange(n, dtype=np.float32) + int(o) for n, o in zip(SHAPE, ORIGIN, strict=True))

OUTSIDE = ("air", "csf", "skull", "scalp", "muscle", "gland")
"""Tissues with no label. Their codes come first, then one for each label."""
AIR, CSF, SKULL, SCALP, MUSCLE, GLAND = range(len(OUTSIDE))

ADDED_WHITE_MATTER = 1000
"""The index given to cerebral white matter where an atlas lacks it, unless that is taken."""

_MIDLINE, _NECK = 98, 58
_T1W_OUTSIDE = np.array([0, 50, 25, 200, 115, 150], np.uint8)
_SHELLS = ((SCALP, 13.0), (SKULL, 7.5), (CSF, 1.5))  # outer surfaces, mm from the brain's

# Ellipsoids (centre, radii), on the right.
_FACE = [
    ((0, 25, -62), (58, 58, 62)),
    ((0, -32, -125), (58, 60, 130)),
    ((0, 80, -50), (11, 16, 24)),
]
_IN_FACE = {
    SKULL: [((0, -28, -125), (15, 11, 55)), ((0, 48, -78), (26, 26, 6))],
    AIR: [((0, 4, -100), (11, 8, 50)), ((23, 48, -56), (12, 15, 13)), ((0, 22, -40), (11, 14, 8))],
    GLAND: [((50, -14, -76), (9, 13, 22)), ((6, 50, -54), (4, 22, 14))],
    CSF: [((32, 58, -34), (11, 12, 11)), ((0, -48, -110), (8, 8, 45))],
}


@dataclass(frozen=True, eq=False)
class Anatomy:
    """A head on the grid of `SHAPE` and `ORIGIN`."""

    codes: Array
    """Each voxel's place in `OUTSIDE`, followed by `names`."""
    t1w: Array
    names: Mapping[int, str]

    @property
    def indices(self) -> Array:
        """The label of each code; 0 for tissues that have none."""
        return np.array([0] * len(OUTSIDE) + list(self.names), np.int16)

    @property
    def groups(self) -> Array:
        """The kind of tissue of each code."""
        return np.array([*OUTSIDE, *map(tissue_group, self.names.values())])

    @property
    def is_brain(self) -> Array:
        """For each code, whether it is grey or white matter."""
        return ~np.isin(self.groups, OUTSIDE)

    @property
    def is_grey(self) -> Array:
        """For each code, whether it is grey matter."""
        return self.is_brain & ~np.isin(self.groups, ("white", "brainstem"))


@cache
def template_anatomy() -> Anatomy:
    """A head around the symmetric MNI152 2009a brain that comes with nilearn."""
    t1w, grey, white = (_bundled_half(kind) for kind in ("t1", "gm", "wm"))
    inside = t1w > 0
    codes = _soft_tissue(_distance_from(inside))
    image = _T1W_OUTSIDE[codes]
    image[inside] = t1w[inside]

    x, y, z = np.nonzero(inside)
    points = np.array([AXES[0][_MIDLINE + x], AXES[1][y], AXES[2][z]])
    grey, white = grey[inside].astype(np.int16), white[inside].astype(np.int16)
    tissue = grey + white > 127
    labels = parcellate(points, tissue & (grey >= white), tissue & (grey < white))
    code_of = _code_table(NAMES)
    left, right = codes, codes.copy()
    left[inside] = code_of[labels]
    code_of[list(RIGHT_OF)] = code_of[list(RIGHT_OF.values())]
    right[inside] = code_of[labels]
    return Anatomy(np.vstack([left[:0:-1], right]), np.vstack([image[:0:-1], image]), NAMES)


def load_anatomy(
    t1w: str | PathLike[str], labels: str | PathLike[str], names: Mapping[int, str]
) -> Anatomy:
    """A head from a whole-head T1w and a label image, both in MNI space on any grid.

    Kinetics follow from the `names` of the labels. If none is cerebral white matter, bright
    unlabelled brain becomes ``Cerebral White Matter``. The lowest slice is drawn out into a neck.
    """
    image, atlas = _on_grid(t1w).astype(np.float32), np.rint(_on_grid(labels)).astype(np.int32)
    names = {int(index): name for index, name in names.items() if index > 0}
    atlas[~np.isin(atlas, list(names))] = 0
    if not atlas.any():
        raise UsageError("none of the named labels lies in MNI space", labels)
    grey = [i for i, name in names.items() if tissue_group(name) not in ("white", "csf")]
    image *= 165 / np.median(image[np.isin(atlas, grey)])  # grey matter as in the bundled template

    # Closing by 8 mm bridges the sulci, so that the white matter is a hole to fill.
    near = _distance_from(atlas > 0) < 8
    near[:, :, :_NECK] = False
    filled = np.stack([ndimage.binary_fill_holes(plane) for plane in near.transpose(2, 0, 1)], 2)
    inside = (_distance_from(~filled) > 8) | (atlas > 0)
    if not any("cerebral" in name.lower() and "white" in name.lower() for name in names.values()):
        index = max(ADDED_WHITE_MATTER, max(names) + 1)
        names[index] = "Cerebral White Matter"
        atlas[inside & (atlas == 0) & (image > 165)] = index

    distance = _distance_from(inside)
    codes = np.where(image > 45, np.where(distance < 20, SCALP, MUSCLE), AIR).astype(np.uint16)
    codes[(codes == AIR) & (distance < _SHELLS[0][1])] = SKULL
    for code, depth in _SHELLS[1:]:
        codes[distance < depth] = code
    codes[inside] = _code_table(names)[atlas[inside]]
    return Anatomy(codes, np.clip(image, 0, 255).astype(np.uint8), names)


def _code_table(names: Mapping[int, str]) -> Array:
    table = np.full(max(names) + 1, CSF, np.uint16)
    table[list(names)] = len(OUTSIDE) + np.arange(len(names))
    return table


def _bundled_half(kind: str) -> Array:
    """The right half of one of nilearn's template images, read without importing nilearn."""
    spec = find_spec("nilearn")
    assert spec and spec.origin
    name = f"mni_icbm152_{kind}_tal_nlin_sym_09a_converted.nii.gz"
    stored = nib.load(Path(spec.origin).parent / "datasets" / "data" / name).dataobj.get_unscaled()
    half = np.zeros((_MIDLINE + 1, *SHAPE[1:]), np.uint8)
    half[:, :, _NECK:] = stored[_MIDLINE:, :, : SHAPE[2] - _NECK]
    return half


def _on_grid(path: str | PathLike[str]) -> Array:
    image = nib.load(path)
    to_voxels = np.linalg.inv(image.affine) @ nib.affines.from_matvec(np.eye(3), ORIGIN)
    data = np.asarray(image.dataobj)
    return ndimage.affine_transform(data, to_voxels, output_shape=SHAPE, order=0, mode="nearest")


def _distance_from(mask: Array) -> Array:
    """Distance in mm from a mask's smoothed surface, worked out at 3 mm and interpolated."""
    distance = ndimage.distance_transform_edt(~mask[::3, ::3, ::3], 3).astype(np.float32)
    distance = ndimage.gaussian_filter(distance, 0.7) - 1
    for size in mask.shape:
        coarse = np.arange(len(distance))
        weights = np.array([np.interp(np.arange(size) / 3, coarse, u) for u in np.eye(len(coarse))])
        distance = np.tensordot(distance, weights.astype(np.float32), (0, 0))
    return distance


def _soft_tissue(distance: Array) -> Array:
    """Codes of the right half of a head without its brain."""
    codes = np.zeros(distance.shape, np.uint16)
    for ellipsoid in _FACE:
        _paint(codes, MUSCLE, *ellipsoid)
    for code, depth in _SHELLS:
        codes[(distance < depth) & ((codes == AIR) | (code != SCALP))] = code
    for code, ellipsoids in _IN_FACE.items():
        for ellipsoid in ellipsoids:
            _paint(codes, code, *ellipsoid)
    return codes


def _paint(half: Array, code: int, centre: tuple[int, ...], radii: tuple[int, ...]) -> None:
    axes = (AXES[0][_MIDLINE:], *AXES[1:])
    squares = [((axis - c) / r) ** 2 for axis, c, r in zip(axes, centre, radii, strict=True)]
    box = tuple(slice(near[0], near[-1] + 1) for near in (np.flatnonzero(s <= 1) for s in squares))
    x, y, z = np.ix_(*(square[part] for square, part in zip(squares, box, strict=True)))
    half[box][x + y <= 1 - z] = code

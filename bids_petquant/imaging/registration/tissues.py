"""The brain, its tissues and its white matter, from a T1w image and labels on the same grid."""

from dataclasses import dataclass

import numpy as np

from bids_petquant.core.errors import DataError
from bids_petquant.imaging.interpolation import linear
from bids_petquant.imaging.registration.filters import blur, crop_to, smooth
from bids_petquant.imaging.resample import Grid, Volume
from bids_petquant.kinetics.fit import Array

_CLOSING = 9.0
"""Millimetres: the radius of the widest gap between labels that is still part of the brain."""

_LEAST_BRAIN = 400e3
"""Cubic millimetres. Labels that enclose less mark a few structures, not a brain."""

_BIAS_SIGMA = 15.0
"""Millimetres: wider than a gyrus, narrower than a coil's sensitivity."""

FINEST = 1.0
"""Millimetres. Finer detail costs memory and tells nothing that a PET can show."""

_SURROUND = 14.0
"""Millimetres around the brain that are modelled: skull and scalp."""


@dataclass(frozen=True, eq=False)
class Head:
    """A T1w image cut to the brain and its surround; all arrays lie on its grid."""

    t1w: Volume
    labels: Array
    distance: Array
    """Millimetres outside the brain's surface; negative inside."""

    def distance_on(self, grid: Grid) -> Array:
        """`distance` on another grid."""
        return linear(self.distance, np.linalg.inv(self.t1w.affine), grid.points())


def make_head(t1w: Volume, labels: Volume) -> Head:
    """Find the brain that `labels` enclose. If they enclose none, the whole head stands for it."""
    depth = brain_distance(labels)
    if depth is None:
        coarse = smooth(t1w, 2.0, 2.0)
        depth = _closed_distance(Volume(coarse.data > coarse.data.mean(), coarse.affine))
    box = crop_to(depth, depth.data < _SURROUND).grid
    corners = np.linalg.inv(t1w.affine) @ box.affine @ np.c_[[0, 0, 0, 1], [*box.shape, 1]]
    start, stop = np.maximum(np.sort(corners[:3]), 0).astype(int).T
    cut = tuple(
        map(slice, start, stop, np.maximum(np.round(FINEST / t1w.voxel_size), 1).astype(int))
    )
    t1w = t1w.cropped(cut)
    t1w = Volume(np.ascontiguousarray(t1w.data, np.float32), t1w.affine)
    distance = linear(depth.data, np.linalg.inv(depth.affine), t1w.grid.points())
    return Head(t1w, np.ascontiguousarray(labels.data[cut]), distance)


def brain_distance(labels: Volume) -> Volume | None:
    """Signed mm from the surface that wraps the labels, or None if they do not wrap a brain."""
    labelled = Volume(labels.data > 0, labels.affine)
    if not labelled.data.any():
        raise DataError("the label image is empty")
    share = smooth(crop_to(labelled, labelled.data, 4.0), 1.0, 2.0)
    if not (share.data > 0.4).any():
        return None
    depth = _closed_distance(Volume(share.data > 0.4, share.affine))
    return depth if (depth.data < 0).sum() * depth.voxel_size.prod() > _LEAST_BRAIN else None


def tissue_shares(head: Head) -> Array:
    """``(3, X, Y, Z)``: the shares of grey matter, white matter, and bright tissue outside.

    What is left is dark: fluid, bone or air. The shares need only explain a PET's edges, so they
    come from the brightness alone, once the bias field is divided out.
    """
    brain = head.distance < 1
    t1w = head.t1w.data / _bias_field(head)
    levels = _three_levels(t1w[::2, ::2, ::2][brain[::2, ::2, ::2]])
    tissue = np.clip((t1w - levels[0]) / (levels[1] - levels[0]), 0, 1)
    white = np.clip((t1w - levels[1]) / (levels[2] - levels[1]), 0, 1)
    inside = np.clip(1.5 - head.distance / 2, 0, 1)
    return np.array([inside * (tissue - white), inside * white, (1 - inside) * tissue], np.float32)


def smooth_ratio(found: Array, expected: Volume, weight: Array) -> Array:
    """The bias field from `expected` to `found`; far from any `weight`, their mean ratio."""
    above, below = (
        np.maximum(blur(weight * image, _BIAS_SIGMA / expected.voxel_size), 0)
        for image in (found, expected.data)
    )
    return (above + 1e-3 * above.mean() + 1e-20) / (below + 1e-3 * below.mean() + 1e-20)


def white_matter(t1w: Volume, labels: Volume, hindbrain: list[int]) -> Array:
    """The cerebral white matter that `labels` leave out: enclosed by them, and brighter.

    Gaps among the `hindbrain` labels are not cerebral. The mask is empty if the labels enclose no
    brain, or nothing brighter than themselves.
    """
    from scipy import ndimage

    depth = brain_distance(labels)
    if depth is None:
        return np.zeros(labels.data.shape, bool)
    points = labels.grid.points()
    distance = linear(depth.data, np.linalg.inv(depth.affine), points)
    free = (distance < -2) & (labels.data == 0)
    deep = free & (distance < -15)
    grey = np.median(t1w.data[labels.data > 0])
    white = np.median(t1w.data[deep]) if deep.any() else grey
    if white <= grey:
        return np.zeros(labels.data.shape, bool)
    side = np.where(np.isin(labels.data, hindbrain), np.float32(-1), labels.data > 0)
    free &= (t1w.data > (grey + white) / 2) & (blur(side, 3 / labels.voxel_size) >= 0)
    parts, _ = ndimage.label(free)
    sizes = np.bincount(parts[free], minlength=1)
    return free & (sizes > 0.05 * sizes.max())[parts]


def _closed_distance(mask: Volume) -> Volume:
    """Signed mm from the surface of `mask`, closed and filled, on a grid with room around it."""
    from scipy.ndimage import binary_fill_holes, distance_transform_edt

    size = mask.voxel_size
    room = np.ceil((_SURROUND + 4) / size).astype(int)
    gap = distance_transform_edt(~np.pad(mask.data, np.c_[room, room]), sampling=size)
    grown = binary_fill_holes(gap <= _CLOSING)
    closed = distance_transform_edt(grown, sampling=size) > _CLOSING
    inside, outside = (distance_transform_edt(part, sampling=size) for part in (closed, ~closed))
    distance = np.where(closed, size.min() / 2 - inside, outside - size.min() / 2)
    affine = mask.affine.copy()
    affine[:3, 3] -= affine[:3, :3] @ room
    return Volume(distance.astype(np.float32), affine)


def _bias_field(head: Head) -> Array:
    """The smooth ratio of the brain's brightness to the mean of each label, found in turn."""
    coarse = head.t1w.cropped(np.s_[::2, ::2, ::2])
    inside = head.distance[::2, ::2, ::2] < -2
    kinds = np.unique(head.labels[::2, ::2, ::2][inside], return_inverse=True)[1]
    expected = Volume(np.ones(inside.shape, np.float32), coarse.affine)
    for _ in range(3):
        field = smooth_ratio(coarse.data, expected, inside)
        means = np.bincount(kinds, (coarse.data / field)[inside]) / np.bincount(kinds)
        expected.data[inside] = means[kinds]
    return linear(field, np.linalg.inv(coarse.affine), head.t1w.grid.points())


def _three_levels(values: Array) -> Array:
    """The brightness of fluid, grey matter and white matter, by k-means."""
    values = np.sort(np.minimum(values, np.percentile(values, 99)))
    levels = np.percentile(values, [3, 40, 85])
    for _ in range(10):
        groups = np.split(values, np.searchsorted(values, (levels[1:] + levels[:-1]) / 2))
        levels = np.array([g.mean() if g.size else v for g, v in zip(groups, levels, strict=True)])
    return (levels + 1e-6 * np.arange(3)).astype(np.float32)

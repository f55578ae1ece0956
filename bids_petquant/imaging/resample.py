"""Labels and maps carried from one grid to another through a chain of transforms.

World coordinates are RAS millimetres. As in ITK, the chain that carries an *image* from A to B
moves *points* from B to A: each voxel of the new grid asks where its value comes from.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from bids_petquant.core.threads import map_chunks
from bids_petquant.kinetics.fit import Array

_VOXELS_AT_ONCE = 2**17
"""Grids are worked through in slabs of about this size, which bounds the memory."""

_MAX_SAMPLES = 6
"""Samples along one edge of a voxel in a vote; more no longer change the winner."""


@dataclass(frozen=True, eq=False)
class Grid:
    """Where the voxels of an image lie."""

    shape: tuple[int, ...]
    affine: Array

    @property
    def voxel_size(self) -> Array:
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    def points(self, slices: slice = slice(None)) -> Array:
        """``(3, X, Y, Z)``: the world coordinates of the voxels' centres, in the given slices."""
        i, j, k = (np.arange(n, dtype=np.float32) for n in self.shape)
        rows = self.affine[:3].astype(np.float32)
        i, j, k = np.ix_(i, j, k[slices])
        return np.stack([(a * i + b * j + d) + c * k for a, b, c, d in rows])


@dataclass(frozen=True, eq=False)
class Volume:
    """A 3-D image, or a field of shape ``(X, Y, Z, 3)``, and its voxel-to-world matrix."""

    data: Array
    affine: Array

    @property
    def grid(self) -> Grid:
        return Grid(self.data.shape[:3], self.affine)

    @property
    def voxel_size(self) -> Array:
        return self.grid.voxel_size

    def cropped(self, box: tuple[slice, ...]) -> Self:
        """The part inside `box`, which may have steps, at its place in the world."""
        ranges = [range(n)[part] for n, part in zip(self.data.shape, box, strict=False)]
        to_old = np.diag([*(float(r.step) for r in ranges), 1.0])
        to_old[:3, 3] = [r.start for r in ranges]
        return type(self)(self.data[box], self.affine @ to_old)


Chain = tuple[Array | Volume, ...]
"""Steps applied to points in order: 4x4 matrices, and fields of displacements in millimetres.

If `first` carries an image from A to B and `second` from B to C, ``second + first`` carries it
from A to C. The empty chain changes nothing.
"""


def invert(chain: Chain) -> Chain:
    """The inverse of a chain that holds only matrices."""
    matrices = [step for step in chain if not isinstance(step, Volume)]
    if len(matrices) < len(chain):
        raise ValueError("a displacement field cannot be inverted here")
    return tuple(np.linalg.inv(matrix) for matrix in reversed(matrices))


def move_points(points: Array, chain: Chain) -> Array:
    """Where `chain` takes ``(3, ...)`` points. A field keeps its edge's values beyond its grid."""
    for step in chain:
        if isinstance(step, Volume):
            from bids_petquant.imaging.interpolation import linear

            points = points + linear(step.data, np.linalg.inv(step.affine), points)
        else:
            rows = step[:3].astype(np.result_type(points, np.float32))
            x, y, z = points
            points = np.stack([a * x + b * y + c * z + d for a, b, c, d in rows])
    return points


def resample_map(image: Volume, grid: Grid, chain: Chain = ()) -> Array:
    """A map on another grid, by linear interpolation between the voxels that have a value.

    The result is float32, and NaN where less than half the weight falls on such voxels and outside
    the image. NaN therefore neither spreads nor darkens its neighbours.
    """
    from bids_petquant.imaging.interpolation import linear

    known = np.isfinite(image.data)
    both = np.empty((*known.shape, 2), np.float32)
    both[..., 0], both[..., 1] = np.where(known, image.data, 0), known

    def interpolate(voxels: Array, _: slice) -> Array:
        total, weight = linear(both, np.eye(4), voxels, margin=-0.5)
        return total / np.where(weight >= 0.5, weight, np.nan)

    return _by_slabs(interpolate, image.affine, grid, chain, np.dtype(np.float32))


def resample_labels(labels: Volume, grid: Grid, chain: Chain = ()) -> Array:
    """Labels on another grid: each voxel takes the label that fills most of it, 0 outside.

    Where the new voxels are no larger than the old, that is the nearest label. The result has the
    type of ``labels.data``.
    """
    source = np.pad(labels.data, 1)
    ratio = _size_ratio(labels.affine, grid, chain)
    counts = np.where(ratio > 1.05, np.clip(np.ceil(2 * ratio - 0.01), 3, _MAX_SAMPLES), 1)
    offsets = np.array(list(itertools.product(*((np.arange(n) + 0.5) / n - 0.5 for n in counts))))
    to_source = (*chain, np.linalg.inv(labels.affine))
    mixed = _near_a_border(source, ratio) if len(offsets) > 1 else None

    def vote(voxels: Array, slices: slice) -> Array:
        result = _nearest(source, voxels)
        if mixed is None or not (unsure := _nearest(mixed, voxels)).any():
            return result
        index = np.argwhere(unsure).T + np.array([[0], [0], [slices.start]])
        centres = voxels[:, unsure]
        edges = [
            move_points(index + step[:, None], (grid.affine, *to_source)) - centres
            for step in np.eye(3)
        ]
        shifts = np.einsum("se,eav->avs", offsets.astype(np.float32), np.array(edges, np.float32))
        votes = _nearest(source, centres[..., None] + shifts)
        result[unsure] = _commonest(votes, prefer_high=index.sum(axis=0) % 2 == 1)
        return result

    return _by_slabs(vote, labels.affine, grid, chain, source.dtype)


def _by_slabs(
    function: Callable[[Array, slice], Array],
    source_affine: Array,
    grid: Grid,
    chain: Chain,
    dtype: np.dtype,
) -> Array:
    """Fill `grid` with `function` of its voxels' positions in the source's voxels."""
    result = np.empty(grid.shape, dtype, order="F")
    to_source = (*chain, np.linalg.inv(source_affine))

    def fill(slices: slice) -> None:
        result[..., slices] = function(move_points(grid.points(slices), to_source), slices)

    map_chunks(fill, grid.shape[2], max(1, _VOXELS_AT_ONCE // (grid.shape[0] * grid.shape[1])))
    return result


def _nearest(padded: Array, voxels: Array) -> Array:
    """Look up an array that has been padded by one voxel, whose edge stands for all beyond."""
    index = (
        np.clip(v + 1.5, 0, n - 1).astype(np.int32)
        for v, n in zip(voxels, padded.shape, strict=True)
    )
    return padded[tuple(index)]


def _size_ratio(source_affine: Array, grid: Grid, chain: Chain) -> Array:
    """The length of each edge of a voxel of `grid`, in the source's voxels, warps aside."""
    matrix = grid.affine
    for step in chain:
        if not isinstance(step, Volume):
            matrix = step @ matrix
    return np.linalg.norm((np.linalg.inv(source_affine) @ matrix)[:3, :3], axis=0)


def _near_a_border(labels: Array, ratio: Array) -> Array:
    """Where a voxel `ratio` times as large could hold more than one label."""
    from scipy.ndimage import maximum_filter, minimum_filter

    size = 2 * int(np.ceil(ratio.max() / 2)) + 1
    return maximum_filter(labels, size) != minimum_filter(labels, size)


def _commonest(votes: Array, prefer_high: Array) -> Array:
    """The commonest value of each row. Ties go either way, so that no label gains volume."""
    votes = np.sort(votes, axis=1)
    votes[prefer_high] = votes[prefer_high, ::-1]
    position = np.arange(votes.shape[1], dtype=np.int16)
    starts = np.zeros(votes.shape, np.int16)
    starts[:, 1:] = position[1:] * (votes[:, 1:] != votes[:, :-1])
    run_length = position - np.maximum.accumulate(starts, axis=1)
    return votes[np.arange(len(votes)), run_length.argmax(axis=1)]

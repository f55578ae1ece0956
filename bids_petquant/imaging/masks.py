"""Head and brain masks, drawn from the PET alone and for any tracer."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from bids_petquant.core.errors import DataError
from bids_petquant.core.threads import map_chunks
from bids_petquant.kinetics.fit import Array

_COARSE_MM = 3.0  # masks are drawn on voxels of about this size, so their cost is bounded
_SMOOTHING_MM = 2.5  # standard deviation
_BRAIN_FRACTION = 0.45  # of the tissue level: a blurred edge lies at half height
_HEAD_FRACTION = 0.06  # of the tissue level: under the scalp's uptake, over scatter in air
_BRIDGE_MM = 6.0  # radius of the bridges to scalp and glands that are cut


def mean_image(data: Array, weights: Array) -> Array:
    """The weighted mean of an ``(X, Y, Z, n_frames)`` image, a few slices at a time."""
    mean = np.zeros(data.shape[:3], np.float32, order="F")
    shares = (np.asarray(weights) / np.sum(weights)).astype(np.float32)

    def add(slices: slice) -> None:
        for frame in np.flatnonzero(shares):
            mean[..., slices] += shares[frame] * data[..., slices, frame]

    map_chunks(add, data.shape[2], 8)
    return mean


def head_mask(mean: Array, voxel_size: Sequence[float] | Array, every_part: bool = False) -> Array:
    """The head with its scalp and neck, from a 3-D mean image; `voxel_size` is in mm.

    With `every_part`, active objects that are not joined to it are kept.
    """
    smooth, _ = _coarse(mean, voxel_size)
    head = smooth > _HEAD_FRACTION * _tissue_level(smooth)
    return _fine(_fill(head if every_part else _largest(head)), mean.shape)


def brain_mask(mean: Array, voxel_size: Sequence[float] | Array) -> Array:
    """The brain with its ventricles, erring on the large side; arguments as `head_mask`."""
    smooth, size = _coarse(mean, voxel_size)
    bright = _fill(smooth > _BRAIN_FRACTION * _tissue_level(smooth))
    steps = max(1, round(_BRIDGE_MM / size.mean()))
    core = ndimage.binary_erosion(bright, iterations=steps, border_value=1)
    if core.any():
        bright &= ndimage.binary_dilation(_largest(core), iterations=2 * steps)
    return _fine(_fill(bright), mean.shape)


def erode(mask: Array, voxel_size: Sequence[float] | Array, depth: float) -> Array:
    """The voxels of `mask` whose centre is more than `depth` mm from any centre outside it."""
    if not (depth and mask.any()):
        return mask
    box = ndimage.find_objects(mask.astype(np.uint8))[0]
    distance = ndimage.distance_transform_edt(np.pad(mask[box], 1), sampling=voxel_size)
    eroded = np.zeros_like(mask)
    eroded[box] = distance[1:-1, 1:-1, 1:-1] > depth
    return eroded


def solid_parts(mask: Array) -> Array:
    """The centres of the 5 x 5 squares in `mask`, within slices: scattered voxels have none."""
    return _in_plane(mask, np.logical_and)


def regrown(centres: Array) -> Array:
    """The squares about the result of `solid_parts`."""
    return _in_plane(centres, np.logical_or)


def _in_plane(mask: Array, combine: np.ufunc) -> Array:
    for axis in (0, 0, 1, 1):
        source = np.moveaxis(mask, axis, 0)
        result = source.copy(order="K")
        combine(result[1:], source[:-1], out=result[1:])
        combine(result[:-1], source[1:], out=result[:-1])
        mask = np.moveaxis(result, 0, axis)
    return mask


def _coarse(image: Array, voxel_size: Sequence[float] | Array) -> tuple[Array, Array]:
    """A smoothed image on larger voxels, and their size."""
    for axis, size in enumerate(voxel_size):
        length = image.shape[axis]
        count = min(length, max(16, round(length * size / _COARSE_MM)))
        if count <= length / 1.5:
            edges = np.linspace(0, length, count + 1).round().astype(int)
            widths = np.diff(edges).reshape([-1 if a == axis else 1 for a in range(3)])
            image = np.add.reduceat(image, edges[:-1], axis) / widths.astype(np.float32)
            voxel_size = np.where(np.arange(3) == axis, size * length / count, voxel_size)
    sizes = np.asarray(voxel_size, float)
    return ndimage.gaussian_filter(image, _SMOOTHING_MM / sizes, mode="nearest"), sizes


def _fine(mask: Array, shape: tuple[int, ...]) -> Array:
    """`mask` on a grid of `shape` that covers the same field, with a smooth edge."""
    share = mask.astype(np.float32)
    for axis, length in enumerate(shape):
        count = share.shape[axis]
        if count != length:
            position = (np.arange(length) + 0.5) * count / length - 0.5
            rows = np.array([np.interp(position, np.arange(count), u) for u in np.eye(count)])
            share = np.moveaxis(np.moveaxis(share, axis, -1) @ rows.astype(np.float32), -1, axis)
    return share > 0.4


def _tissue_level(smooth: Array) -> float:
    """The median of the brighter part of the head, which a small hot structure cannot move."""
    if not smooth.mean() > 0:
        raise DataError("the image holds no activity; check that it is the reconstructed scan")
    head = smooth[smooth > smooth.mean() / 2]
    return float(np.median(head[head >= min(head.mean(), np.percentile(head, 75))]))


def _largest(mask: Array) -> Array:
    parts, _ = ndimage.label(mask)
    return parts == 1 + np.bincount(parts.ravel())[1:].argmax()


def _fill(mask: Array) -> Array:
    """Fill what is enclosed within its axial slice, since the field of view may cut the head."""
    in_plane = np.zeros((3, 3, 3), bool)
    in_plane[1, :, 1] = in_plane[:, 1, 1] = True
    gaps, count = ndimage.label(~mask, in_plane)
    outside = np.zeros(count + 1, bool)
    outside[gaps[[0, -1]]] = outside[gaps[:, [0, -1]]] = True
    return mask | ~outside[gaps]

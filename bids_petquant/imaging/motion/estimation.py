"""Each frame aligned to the mean of all the others, with a contrast of its own in every block."""

from dataclasses import replace

import numpy as np

from bids_petquant.core.threads import map_threads
from bids_petquant.imaging.interpolation import linear
from bids_petquant.imaging.masks import head_mask, mean_image
from bids_petquant.imaging.motion.correction import Motion
from bids_petquant.imaging.motion.pooling import pool_poses
from bids_petquant.imaging.registration.filters import blur, box_around, repeatable, smooth
from bids_petquant.imaging.registration.linear import (
    RIGID,
    Alignment,
    align,
    make_model,
    to_matrix,
    to_parameters,
)
from bids_petquant.imaging.resample import Volume
from bids_petquant.kinetics.fit import Array
from bids_petquant.kinetics.frames import Frames

_FINE, _COARSE = 2.0, 5.0
"""Smoothing in mm: for the estimate, and for a first one that reaches 15 mm and more."""

_SPACING, _BLOCK = 4.0, 24.0
"""Millimetres between samples, and across a block with one contrast."""

_ROOM = 12.0
"""Millimetres kept around the head, for parts of it that only a few frames show."""

_MIN_SCORE = 0.1
_MAX_ERROR = 1.5
"""A frame that matches less, or whose pose has a larger standard error in mm, has no estimate."""

_INFLATION = 1.5
"""Of standard errors: blocks share smoothed noise, and left and right repeat each misfit."""

_FLOOR = 0.05
"""Millimetres of error in each parameter that no number of counts removes."""


@repeatable
def estimate_motion(data: Array, affine: Array, frames: Frames) -> Motion:
    """The rigid motion of the head in ``(X, Y, Z, n_frames)`` `data`.

    Frames are first aligned to the best of them, then twice to the mean of the other frames, which
    shares no noise with them. Poses that do not differ significantly are pooled.
    """
    count = len(frames)
    counts = frames.weights("counts")
    mean = Volume(mean_image(data, counts), affine)
    still = Motion(np.tile(np.eye(4), (count, 1, 1)), np.zeros(count, bool), np.zeros(3))
    if count < 2 or not mean.data.mean() > 0:
        return still
    box = box_around(head_mask(mean.data, mean.voxel_size), _ROOM / mean.voxel_size)
    box = tuple(
        slice(max(a.start, b.start), min(a.stop, b.stop))
        for a, b in zip(box, box_around(mean.data != 0), strict=True)
    )
    if min(smooth(mean.cropped(box), _COARSE, 1.5 * _COARSE).data.shape) < 4:
        return still
    images = map_threads(
        lambda i: smooth(Volume(data[..., i], affine).cropped(box), _FINE, 2.0), range(count)
    )
    levels = np.array([max(image.data.mean(dtype=float), 0) for image in images])
    if np.count_nonzero(levels) < 2:
        return still
    fits = _follow(images, int(np.argmax(counts * levels)))
    for _ in range(2):
        fits, centre = _refine(images, fits, counts, levels)
    precisions = np.array([_precision(fit) for fit in fits])
    estimated = precisions.any(axis=(1, 2))
    if estimated.sum() < 2:
        return still
    poses = np.array([to_parameters(fit.matrix, centre) for fit in fits])
    pooled, usual = pool_poses(poses, precisions, counts * levels)
    from_usual = np.linalg.inv(to_matrix(pooled[usual][0], centre))
    matrices = np.array([to_matrix(pose, centre) @ from_usual for pose in pooled])
    matrices[usual] = np.eye(4)
    return Motion(matrices, estimated, centre)


def _follow(images: list[Volume], anchor: int) -> list[Alignment]:
    """Coarse poses against frame `anchor`, each frame starting from its neighbour's."""
    coarse = map_threads(lambda image: smooth(image, _COARSE, _COARSE), images)
    reference = smooth(images[anchor], _COARSE, 1.5 * _COARSE)
    mask = head_mask(reference.data, reference.voxel_size)
    model = make_model(reference.data[None], mask, reference.affine, 2 * _BLOCK)
    fits = [Alignment(np.eye(4), 1.0, 1.0, np.zeros((RIGID, RIGID)))] * len(images)
    for order in (range(anchor + 1, len(images)), range(anchor - 1, -1, -1)):
        last = fits[anchor]
        for frame in order:
            fit = align(coarse[frame], model, last.matrix, margin=_COARSE, tolerance=0.1)
            if _error(fit) < 2 * _MAX_ERROR:
                fits[frame] = last = fit
            else:
                fits[frame] = replace(last, covariance=None)
    return fits


def _refine(
    images: list[Volume], fits: list[Alignment], counts: Array, levels: Array
) -> tuple[list[Alignment], Array]:
    """Align each frame to the mean of the others; also return the centre of the parameters."""
    grid = smooth(images[0], _FINE, _SPACING).grid
    points, to_voxels = grid.points(), np.linalg.inv(images[0].affine)
    margin = _FINE / images[0].voxel_size
    weights = counts * [fit.covariance is not None for fit in fits]
    aligned = np.array(
        [
            linear(image.data, to_voxels @ fit.matrix, points)
            for image, fit in zip(images, fits, strict=True)
        ]
    )
    seen = np.all(
        [
            np.isfinite(linear(image.data, to_voxels @ fit.matrix, points, margin))
            for image, fit, weight in zip(images, fits, weights, strict=True)
            if weight
        ],
        axis=0,
    )
    total = np.tensordot(weights.astype(np.float32), aligned, 1)
    mask = head_mask(total, grid.voxel_size) & seen

    def against_the_rest(frame: int) -> tuple[Alignment, Array]:
        rest = total - np.float32(weights[frame]) * aligned[frame]
        model = make_model(_features(rest), mask, grid.affine, _BLOCK)
        fit = align(
            images[frame], model, fits[frame].matrix, margin=_FINE, tolerance=0.03, steps=10
        )
        if _error(fit) > _MAX_ERROR:
            fit = replace(fits[frame], covariance=None)
        return fit, model.centre

    results = map_threads(against_the_rest, range(len(images)))
    return [fit for fit, _ in results], results[0][1]


def _features(mean: Array) -> Array:
    """Images that can mimic another contrast or resolution of `mean`, but not a shift of it."""
    mean = mean / (np.abs(mean).max() or 1)
    return np.array([mean, mean**2, blur(mean, 1.5)])


def _error(fit: Alignment) -> float:
    """The standard error of a pose in mm; infinite if the frame does not match."""
    if fit.covariance is None or fit.score < _MIN_SCORE:
        return np.inf
    return _INFLATION * float(np.sqrt(np.trace(fit.covariance)))


def _precision(fit: Alignment) -> Array:
    if fit.covariance is None:
        return np.zeros((RIGID, RIGID))
    return np.linalg.inv(_INFLATION**2 * fit.covariance + _FLOOR**2 * np.eye(RIGID))

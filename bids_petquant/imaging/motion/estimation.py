"""Each frame aligned to the mean of all the others, with a contrast of its own in every block."""

from dataclasses import replace

import numpy as np

from bids_petquant.core.threads import map_threads
from bids_petquant.imaging.interpolation import linear
from bids_petquant.imaging.masks import head_mask, mean_image
from bids_petquant.imaging.motion.correction import Motion
from bids_petquant.imaging.motion.pooling import pool_poses
from bids_petquant.imaging.registration.filters import blur, repeatable, smooth
from bids_petquant.imaging.registration.linear import (
    RIGID,
    Alignment,
    align,
    make_model,
    to_matrix,
    to_parameters,
)
from bids_petquant.imaging.registration.search import find_head
from bids_petquant.imaging.resample import Volume
from bids_petquant.imaging.separable import bounding_box
from bids_petquant.kinetics.fit import Array
from bids_petquant.kinetics.frames import Frames

_FINE, _COARSE = 2.0, 5.0
"""Smoothing in mm: for the estimate, and for a first one that reaches 15 mm and more."""

_STORED, _SAMPLED, _BLOCK = 2.7, 4.0, 24.0
"""Millimetres between a smoothed frame's voxels, between samples of it, and across a block."""

_ROOM, _HEIGHT = 12.0, 210.0
"""Millimetres kept around the head, and from the top of that down: shoulders do not turn."""

_ARRIVED, _FIRST_PASS = 0.1, 1.0
"""The tracer has arrived at this share of the head's peak, and for so many minutes then shows
vessels rather than the head."""

_MIN_SCORE, _MAX_ERROR = 0.1, 3.0
"""A frame that matches less, or whose pose has a larger standard error in mm, has no estimate."""

_LOST = 0.75
"""A frame that scores under this share of its neighbour may be far from it, and is searched."""

_INFLATION, _GOOD_SCORE = 1.5, 0.6
"""Standard errors grow by the first, as blocks share smoothed noise and left and right repeat each
misfit; and further under the second, where the contrast that is fitted is partly noise."""

_FLOOR = 0.05
"""Millimetres of error in each parameter that no number of counts removes."""


@repeatable
def estimate_motion(data: Array, affine: Array, frames: Frames) -> Motion:
    """The rigid motion of the head in ``(X, Y, Z, n_frames)`` `data`.

    Frames are first aligned to the best of them, then twice to the mean of the other frames, which
    shares no noise with them. Poses that do not differ significantly are pooled.
    """
    count, counts = len(frames), frames.weights("counts")
    still = Motion(np.tile(np.eye(4), (count, 1, 1)), np.zeros(count, bool), np.zeros(3))
    mean = Volume(mean_image(data, counts), affine)
    box = _head_box(mean)
    if box is None:
        return still
    images = map_threads(
        lambda i: smooth(Volume(data[..., i], affine).cropped(box), _FINE, _STORED), range(count)
    )
    levels = np.maximum([image.data.mean(dtype=float) for image in images], 0)
    tried = np.flatnonzero(_shows_the_head(frames, levels))
    if len(tried) < 2:
        return still
    images = [images[frame] for frame in tried]
    fits = _follow(images, int(np.argmax((counts * levels)[tried])))
    for _ in range(2):
        fits, centre = _refine(images, fits, counts[tried])
        if sum(fit.covariance is not None for fit in fits) < 2:
            return still
    poses, precisions = np.zeros((count, RIGID)), np.zeros((count, RIGID, RIGID))
    for frame, fit in zip(tried, fits, strict=True):
        if fit.covariance is not None:
            poses[frame] = to_parameters(fit.matrix, centre)
            covariance = _inflation(fit) ** 2 * fit.covariance + _FLOOR**2 * np.eye(RIGID)
            precisions[frame] = np.linalg.inv(covariance)
    pooled, usual = pool_poses(poses, precisions, frames.duration * levels)
    from_usual = np.linalg.inv(to_matrix(pooled[usual][0], centre))
    matrices = np.array([to_matrix(pose, centre) @ from_usual for pose in pooled])
    matrices[usual] = np.eye(4)
    return Motion(matrices, precisions[:, 0, 0] > 0, centre, mean.data != 0)


def _head_box(mean: Volume) -> tuple[slice, ...] | None:
    """The head's part of the field of view; None if there is too little of it to align."""
    if not mean.data.mean() > 0:
        return None
    head = bounding_box(head_mask(mean.data, mean.voxel_size), _ROOM / mean.voxel_size)
    view = bounding_box(mean.data != 0)
    start = np.max([[part.start for part in box] for box in (head, view)], axis=0)
    stop = np.min([[part.stop for part in box] for box in (head, view)], axis=0)
    start[2] = max(start[2], stop[2] - round(_HEIGHT / mean.voxel_size[2]))
    if (stop - start).min() < 4 or ((stop - start) * mean.voxel_size).min() < 2 * _BLOCK:
        return None
    return tuple(map(slice, start, stop))


def _shows_the_head(frames: Frames, levels: Array) -> Array:
    """The frames with activity in them that end after the first pass."""
    arrival = frames.start[np.argmax(levels >= _ARRIVED * levels.max())]
    return (levels > 0) & (frames.end > arrival + _FIRST_PASS + 1e-6)


def _follow(images: list[Volume], anchor: int) -> list[Alignment]:
    """Coarse poses against frame `anchor`, each frame starting from its neighbour's."""
    coarse = map_threads(lambda image: smooth(image, _COARSE, _COARSE), images)
    reference = smooth(images[anchor], _COARSE, 1.5 * _COARSE)
    mask = head_mask(reference.data, reference.voxel_size)
    model = make_model(reference.data[None], mask, reference.affine, 8 * _COARSE)
    fits = [Alignment(np.eye(4), 1.0, 1.0, np.zeros((RIGID, RIGID)))] * len(images)
    for order in (range(anchor + 1, len(images)), range(anchor - 1, -1, -1)):
        last = fits[anchor]
        for frame in order:
            fit = align(coarse[frame], model, last.matrix, margin=_COARSE, tolerance=0.1)
            if fit.score < _LOST * last.score and last is fits[frame - order.step]:
                found = find_head(coarse[frame], reference, mask, model, RIGID)
                fit = found if _LOST * found.score > fit.score else fit
            if _error(fit) < _MAX_ERROR:
                fits[frame] = last = fit
            else:
                fits[frame] = replace(last, covariance=None)
    return fits


def _refine(
    images: list[Volume], fits: list[Alignment], counts: Array
) -> tuple[list[Alignment], Array]:
    """Align each frame to the mean of the others; also return the centre of the parameters."""
    grid = smooth(images[0], _FINE, _SAMPLED).grid
    points, to_voxels = grid.points(), np.linalg.inv(images[0].affine)
    weights = (counts * [fit.covariance is not None for fit in fits]).astype(np.float32)

    def share(frame: int, margin: float = -np.inf) -> Array:
        image, matrix = images[frame], to_voxels @ fits[frame].matrix
        return weights[frame] * linear(image.data, matrix, points, margin / image.voxel_size)

    total, seen = np.zeros(grid.shape, np.float32), np.ones(grid.shape, bool)
    for frame in np.flatnonzero(weights).tolist():
        total += share(frame)
        seen &= np.isfinite(share(frame, _FINE))
    mask = head_mask(total, grid.voxel_size) & seen

    def against_the_rest(frame: int) -> tuple[Alignment, Array]:
        model = make_model(_features(total - share(frame)), mask, grid.affine, _BLOCK)
        start = fits[frame]
        fit = align(images[frame], model, start.matrix, margin=_FINE, tolerance=0.03, steps=10)
        return fit if _error(fit) < _MAX_ERROR else replace(start, covariance=None), model.centre

    results = map_threads(against_the_rest, range(len(images)))
    return [fit for fit, _ in results], results[0][1]


def _features(mean: Array) -> Array:
    """Images that can mimic another contrast or resolution of `mean`, but not a shift of it."""
    mean = mean / (np.abs(mean).max() or 1)
    edges = np.sum(np.square(np.gradient(mean)), axis=0)
    return np.array([mean, mean**2, blur(mean, 1.5), edges])


def _error(fit: Alignment) -> float:
    """The standard error of a pose in mm; infinite if the frame does not match."""
    if fit.covariance is None or fit.score < _MIN_SCORE:
        return np.inf
    return _inflation(fit) * float(np.sqrt(np.trace(fit.covariance)))


def _inflation(fit: Alignment) -> float:
    return _INFLATION * max(1.0, _GOOD_SCORE / fit.score)

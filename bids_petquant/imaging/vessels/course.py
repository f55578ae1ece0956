"""The time course of blood in the fitted tubes, with the spill from their surroundings removed.

Each frame of a patch is the blurred sum of an evenly filled tube and of unknown activity outside
it. That activity is a Gaussian process on a fine grid across the vessel, so no labels are needed,
and the tube's value is the best linear unbiased estimate. Late in the scan blood differs little
from its surroundings, so an error in a tube's size hardly reaches the tail, which sets most of Ki.
"""

from typing import NamedTuple

import numpy as np

from bids_petquant.imaging.vessels import tube
from bids_petquant.imaging.vessels.scale import Segment
from bids_petquant.kinetics.fit import Array

# Prior standard deviations of the activity outside a vessel, as multiples of the brain's mean.
_TEXTURE = 0.7
"""From bone and fluid near 0 to cortex at 1.5."""
_TEXTURE_MM = 3.0
"""The thickness of cortex."""
_LEVEL = 3.0
"""Of their mean, which is all but free."""
_RIM = 4.0
"""Wall, dura and fluid line the whole of a vessel alike, so an error here would not average out.

The rim is therefore left almost free: its prior is widened by the root of the number of segments.
"""
_RIM_MM = 2.0

_MODEL_ERROR = 0.03
"""Of the brain's activity, added to the noise: the point spread is never known exactly."""
_LEFT_OVER = 0.8
"""Roughly the share of the noise that varies along the tube, where no pattern explains it."""
_STEP_MM = 1.5


class Reading(NamedTuple):
    """What one segment says of each frame; each is ``(n_frames,)``."""

    blood: Array
    variance: Array
    surroundings: Array
    """The activity against which the tube stands out. Only the excess depends on its size."""


def read_segment(segment: Segment, parameters: Array, curves: Array, tissue: Array) -> Reading:
    """Blood in one segment, from the ``(n_voxels, n_frames)`` curves of its patch.

    `tissue` is the brain's mean curve; both are scaled so that its peak is 1.
    """
    filled, doubts = _expected_tube(segment, parameters)
    outside = _outside(segment, parameters, filled)
    nuisance = segment.whitened(np.column_stack([outside, doubts]))
    columns = segment.whitened(np.column_stack([filled, curves]))
    # On the principal axes of the nuisance, each frame's covariance is diagonal.
    powers, axes = np.linalg.eigh(nuisance.T @ nuisance)
    kept = powers > 1e-9 * powers[-1]
    powers = powers[kept]
    within = (axes[:, kept] / np.sqrt(powers)).T @ (nuisance.T @ columns)
    rest = columns.T @ columns - within.T @ within

    noise = np.maximum(np.diag(rest)[1:], 0) / (_LEFT_OVER * segment.count)
    noise += (_MODEL_ERROR * tissue) ** 2 + 1e-8
    passed = within[:, :1] / (1 + powers[:, None] * tissue**2 / noise)
    information = rest[0, 0] + within[:, 0] @ passed
    blood = (rest[0, 1:] + (passed * within[:, 1:]).sum(axis=0)) / information
    level = (1 - filled) * filled
    surroundings = level @ (curves - np.outer(filled, blood)) / (level @ (1 - filled))
    return Reading(blood, noise / information, surroundings)


def _expected_tube(segment: Segment, parameters: Array) -> tuple[Array, Array]:
    """The image of a tube of unit activity, averaged over its uncertain geometry, and that doubt.

    The best-fitting tube has fitted some noise too, and would read other frames too low.
    """

    def image(parameters: Array) -> Array:
        return segment.signal(parameters) / np.exp(parameters[tube.CONCENTRATION])

    geometry = slice(0, tube.BACKGROUND)
    steps = np.zeros((tube.BACKGROUND, tube.N_PARAMETERS))
    steps[:, geometry] = np.linalg.cholesky(segment.covariance[geometry, geometry]).T
    best = image(parameters)
    up, down = (np.array([image(parameters + step) for step in s]) for s in (steps, -steps))
    return best + ((up + down) / 2 - best).sum(axis=0), (up - down).T / 2


def _outside(segment: Segment, parameters: Array, filled: Array) -> Array:
    """``(n_voxels, n)``: blurred images of independent patterns of activity outside the tube."""
    patch = segment.patch
    reach = patch.grid.radius + 1.5 * np.sqrt(patch.grid.blur.max())
    step = max(_STEP_MM, 0.75 * np.sqrt(patch.grid.blur.min()))
    line = np.arange(-(reach // step), reach // step + 1) * step
    points = (line[:, None] + 1j * line).ravel()
    points = points[np.abs(points) <= reach]

    edge = tube.outline(parameters, 48)[0]
    radii = np.interp(np.angle(points), np.angle(edge), np.abs(edge), period=2 * np.pi)
    beyond = np.clip((np.abs(points) - radii) / step + 0.5, 0, 1)
    rim = np.exp(-np.maximum(np.abs(points) - radii, 0) / _RIM_MM)
    points, rim, beyond = points[beyond > 0], rim[beyond > 0], beyond[beyond > 0]

    sharpen = tube.sharpening(patch, parameters)
    place = tube.straightened(patch, segment.legendre, parameters)[0]
    to, source = place @ sharpen.T, np.column_stack([points.real, points.imag]) @ sharpen.T
    square = ((to**2).sum(axis=1)[:, None] + (source**2).sum(axis=1) - 2 * to @ source.T) / 2
    square = square.astype(np.float32)
    halo, wider = float(parameters[tube.HALO]), tube.HALO_WIDTH**2
    spill = (1 - halo) * np.exp(-np.minimum(square, 25))
    spill += halo / wider * np.exp(-np.minimum(square / wider, 25))
    spill *= beyond
    spill *= ((1 - filled) / np.maximum(spill.sum(axis=1), 1e-3))[:, None]
    texture = np.linalg.cholesky(np.exp(-np.abs(points[:, None] - points) / _TEXTURE_MM))
    patterns = np.column_stack([_TEXTURE * texture, _RIM * rim, np.full_like(rim, _LEVEL)])
    return spill @ patterns.astype(np.float32)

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

_TISSUE_MM = 3.0
"""The distance over which activity outside the vessel changes: the thickness of cortex."""
_TISSUE_SPREAD = 0.5
"""Its standard deviation, over the brain's mean: from bone and fluid at 0 to cortex at 1.5."""
_STEP_MM = 1.5
BERK, GEO, ADAPT = 1, 0.5, 0


class Reading(NamedTuple):
    """What one segment says of each frame; each is ``(n_frames,)``."""

    blood: Array
    variance: Array
    surroundings: Array
    """The activity against which the tube stands out. Only the excess depends on its size."""


def read_segment(segment: Segment, shared: Array, curves: Array, tissue: Array) -> Reading:
    """Blood in one segment, from the ``(n_voxels, n_frames)`` curves of its patch."""
    parameters = segment.parameters(shared)
    filled, doubts = _expected_tube(segment, parameters)
    outside = _outside(segment, parameters, filled)
    # The level of the surroundings is all but free; their detail and the tube's shape are not.
    spread = _TISSUE_SPREAD
    if ADAPT:
        spread = ADAPT * np.std(curves[:, -6:].mean(axis=1)) / tissue[-6:].mean() + 0.1
    nuisance = np.column_stack([spread * outside, GEO * doubts, 3 * (1 - filled)])
    columns = np.column_stack([filled, np.ones_like(filled), curves])
    nuisance, columns = (segment.whiten @ a.astype(np.float32) for a in (nuisance, columns))
    nuisance, columns = nuisance.astype(float), columns.astype(float)
    powers, axes = np.linalg.eigh(nuisance.T @ nuisance)
    kept = powers > 1e-9 * powers[-1]
    powers = powers[kept]
    within = (axes[:, kept] / np.sqrt(powers)).T @ (nuisance.T @ columns)
    rest = columns.T @ columns - within.T @ within

    noise = np.maximum(np.diag(rest)[2:], 0) / (0.8 * segment.count) + (1e-3 * tissue.max()) ** 2
    passed = within[:, :1] / (1 + powers[:, None] * tissue**2 / noise)
    information = rest[0, 0] + within[:, 0] @ passed
    blood = (rest[0, 2:] + (passed * within[:, 2:]).sum(axis=0)) / information
    level = (1 - filled) * filled
    surroundings = level @ (curves - np.outer(filled, blood)) / (level @ (1 - filled))
    return Reading(blood, noise / information, surroundings)


def _expected_tube(segment: Segment, parameters: Array) -> tuple[Array, Array]:
    """The image of a tube of unit activity, averaged over its uncertain geometry, and that doubt.

    The best-fitting tube has fitted some noise too, and would read other frames too low.
    """

    def image(parameters: Array) -> Array:
        value = tube.tube_image(segment.patch, segment.legendre, parameters)[0]
        return (value - parameters[tube.BACKGROUND]) / np.exp(parameters[tube.CONCENTRATION])

    geometry = slice(0, tube.BACKGROUND)
    steps = np.zeros((tube.BACKGROUND, tube.N_PARAMETERS))
    steps[:, geometry] = np.linalg.cholesky(segment.covariance[geometry, geometry]).T
    best = image(parameters)
    up, down = (np.array([image(parameters + step) for step in s]) for s in (steps, -steps))
    return best + BERK * ((up + down) / 2 - best).sum(axis=0), (up - down).T / 2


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
    points, beyond = points[beyond > 0], beyond[beyond > 0]

    sharpen = tube.sharpening(patch, parameters)
    place = tube.straightened(patch, segment.legendre, parameters)[0]
    to, source = place @ sharpen.T, np.column_stack([points.real, points.imag]) @ sharpen.T
    square = ((to**2).sum(axis=1)[:, None] + (source**2).sum(axis=1) - 2 * to @ source.T) / 2
    square, halo, wider = (
        square.astype(np.float32),
        float(parameters[tube.HALO]),
        tube.HALO_WIDTH**2,
    )
    spill = (1 - halo) * np.exp(-np.minimum(square, 25))
    spill += halo / wider * np.exp(-np.minimum(square / wider, 25))
    spill *= beyond
    spill *= ((1 - filled) / np.maximum(spill.sum(axis=1), 1e-3))[:, None]
    patterns = np.linalg.cholesky(np.exp(-np.abs(points[:, None] - points) / _TISSUE_MM))
    return spill @ patterns.astype(np.float32)

"""Nonlinear registration: small smooth steps, composed, that raise the local correlation.

This is the greedy scheme of diffeomorphic demons, with a local correlation as in ANTs, which bias
fields and differences of contrast do not affect.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bids_petquant.core.threads import map_threads
from bids_petquant.imaging.interpolation import linear
from bids_petquant.imaging.registration.filters import blur, gradient, smooth
from bids_petquant.imaging.resample import Volume
from bids_petquant.kinetics.fit import Array

_MAX_STEP = 0.5
"""Voxels. A smooth step this short cannot fold."""

_FLAT = 0.1
"""Local variance under this share of its mean is taken for noise, and pulls less."""


@dataclass(frozen=True)
class Level:
    """One stage of a warp. Lengths are in mm, and widths are a Gaussian's sigma."""

    spacing: float
    steps: int
    window: float
    """Over which the images are correlated."""
    fluid: float
    """Smooths each step."""
    elastic: float
    """Smooths the whole field after each step."""


def warp(
    image: Volume,
    reference: Volume,
    mask: Array,
    matrix: Array,
    level: Level,
    field: Volume | None,
) -> Volume:
    """The displacements u for which `image` at ``matrix @ (x + u(x))`` matches `reference` at x.

    Only `mask`, on the reference's grid, is compared. `field` is the last level's result, if any.
    """
    fixed = smooth(reference, level.spacing * 0.4, level.spacing)
    weight = smooth(Volume(mask, reference.affine), level.spacing * 0.4, level.spacing).data
    fixed = Volume(_standardised(fixed.data, weight), fixed.affine)
    slopes = gradient(fixed.data, fixed.affine)
    moving = smooth(image, level.spacing * 0.4, level.spacing / 2)
    points = fixed.grid.points()
    shifts = np.zeros_like(points)
    if field is not None:
        shifts = linear(field.data, np.linalg.inv(field.affine), points)
    to_moving, to_fixed = np.linalg.inv(moving.affine) @ matrix, np.linalg.inv(fixed.affine)
    for _ in range(level.steps):
        values = linear(moving.data, to_moving, points + shifts, margin=0)
        unseen = np.isnan(values)
        values[unseen] = 0
        step = _step(values, fixed, slopes, weight * ~unseen, level)
        shifts = step + linear(np.moveaxis(shifts, 0, -1), to_fixed, points + step)
        shifts = _blur_each(shifts, level.elastic / fixed.voxel_size)
    return Volume(np.ascontiguousarray(np.moveaxis(shifts, 0, -1)), fixed.affine)


def invert_field(field: Volume) -> Volume:
    """The displacements that undo `field`, on its grid, by damped fixed-point iteration."""
    points, to_voxels = field.grid.points().reshape(3, -1), np.linalg.inv(field.affine)
    inverse, active = np.zeros_like(points), np.arange(points.shape[1])
    for damping in np.geomspace(1, 0.25, 60):
        current = inverse[:, active]
        error = current + linear(field.data, to_voxels, points[:, active] + current)
        inverse[:, active] = current - damping * error
        active = active[np.abs(error).max(axis=0) > 0.02]
    return Volume(np.ascontiguousarray(inverse.T).reshape(field.data.shape), field.affine)


def _blur_each(images: Sequence[Array] | Array, sigma: Array) -> Array:
    return np.array(map_threads(lambda image: blur(image, sigma), images))


def _step(moving: Array, fixed: Volume, slopes: Array, weight: Array, level: Level) -> Array:
    """``(3, X, Y, Z)`` mm: a Gauss-Newton step for each neighbourhood, as far as it has edges.

    The `slopes` are the reference's, so where that is flat neither noise nor a bias field pulls.
    """
    f, m = fixed.data, _standardised(moving, weight)
    wf, wm = weight * f, weight * m
    sums = _blur_each([weight, wf, wm, wf * f, wm * m, wf * m], level.window / fixed.voxel_size)
    sums[1:] /= sums[0] + 1e-4
    _, mean_f, mean_m, variance_f, variance_m, covariance = sums
    covariance -= mean_f * mean_m
    for variance, mean in ((variance_f, mean_f), (variance_m, mean_m)):
        variance -= mean**2
        np.maximum(variance, 0, out=variance)
        variance += _FLAT * _mean(variance, weight) + 1e-5
    correlation = np.clip(covariance / np.sqrt(variance_f * variance_m), 0, 0.999)
    residual = correlation * (f - mean_f - (m - mean_m) * np.sqrt(variance_f / variance_m))
    trust = weight / (variance_f * (1 - correlation**2))
    terms = [*(slopes * (trust * residual)), trust * np.einsum("a...,a...->...", slopes, slopes)]
    smoothed = _blur_each(terms, level.fluid / fixed.voxel_size)
    step, stiffness = smoothed[:3], smoothed[3]
    # The stiffness is summed over three directions, of which an edge resists in only some.
    step *= 2 / (stiffness + _FLAT * _mean(stiffness, weight) + 1e-9)
    length = np.sqrt(np.einsum("a...,a...->...", step, step))
    return step / np.sqrt(1 + (length / (_MAX_STEP * level.spacing)) ** 2)


def _mean(data: Array, weight: Array) -> float:
    return float(np.vdot(data, weight)) / (float(weight.sum()) + 1e-9)


def _standardised(data: Array, weight: Array) -> Array:
    data = data - _mean(data, weight)
    return data / (_mean(np.abs(data), weight) or 1.0)
